/// Sums are whole numbers of this unit's inverse, so that their order, and the threads, do not matter.
pub(super) const FIXED_ONE: f64 = (1u128 << 64) as f64;
/// What one of a count's `scale` stands for.
const STRIDE: f64 = (1u128 << 127) as f64;

/// The shortest paths to a node. There are more across a grid of 600 × 600 than an f64 can count.
#[derive(Clone, Copy, Default)]
pub(super) struct Paths {
    pub count: f64,
    scale: i32,
    /// What each of them carries back: one for this node and its dependency, over `count`.
    load: f64,
}

impl Paths {
    /// What turns a count of its scale into one of `scale`, which is no lower.
    #[inline]
    fn factor_to(self, scale: i32) -> f64 {
        if self.scale == scale { 1.0 } else { STRIDE.powi(self.scale - scale) }
    }

    #[inline]
    pub fn add(&mut self, more: Self) {
        let scale = self.scale.max(more.scale);
        self.count = self.count * self.factor_to(scale) + more.count * more.factor_to(scale);
        self.scale = scale;
    }

    /// Those to the source itself.
    pub fn one() -> Self {
        Self { count: 1.0, ..Self::default() }
    }

    /// Once all have been added, makes room in the count for those that go on.
    #[inline]
    pub fn settle(&mut self) -> Self {
        if self.count > STRIDE {
            (self.count, self.scale) = (self.count / STRIDE, self.scale + 1);
        }
        *self
    }

    /// Its load, from those of the nodes that its paths go `onward` to. Gives its dependency, times [`FIXED_ONE`].
    #[inline]
    pub fn loaded(mut self, onward: impl Iterator<Item = Self>) -> (Self, u128) {
        let carried = onward.fold(0.0, |sum, next| sum + next.load * self.factor_to(next.scale));
        let dependency = self.count * carried;
        self.load = (1.0 + dependency) / self.count;
        (self, (dependency * FIXED_ONE) as u128)
    }
}
