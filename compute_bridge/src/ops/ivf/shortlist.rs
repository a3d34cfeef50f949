//! The rows that may be among a query's first k, given a floor and a ceiling for the key of each.

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Candidate {
    pub floor: f32,
    pub ceiling: f32,
    pub part: u32,
    pub row: u32,
}

pub(super) struct Shortlist {
    k: usize,
    /// k rows have a ceiling this low.
    pub limit: f32,
    pub kept: Vec<Candidate>,
    /// It is tightened once it has this many.
    most: usize,
}

impl Shortlist {
    pub fn new(k: usize) -> Self {
        Self { k, limit: f32::INFINITY, kept: Vec::new(), most: k.saturating_mul(4) }
    }

    /// The part and the row of those `candidates` that the others do not rule out.
    pub fn rows_among(candidates: Vec<Candidate>, k: usize) -> Vec<(usize, u32)> {
        let mut all = Self { kept: candidates, ..Self::new(k) };
        all.tighten();
        all.kept.iter().map(|it| (it.part as usize, it.row)).collect()
    }

    pub fn push(&mut self, candidate: Candidate) {
        self.kept.push(candidate);
        if self.kept.len() >= self.most {
            self.tighten();
        }
    }

    fn tighten(&mut self) {
        if self.kept.len() >= self.k {
            let (_, kth, _) = self
                .kept
                .select_nth_unstable_by(self.k - 1, |a, b| a.ceiling.total_cmp(&b.ceiling));
            self.limit = self.limit.min(kth.ceiling);
            self.kept.retain(|it| it.floor <= self.limit);
            self.most = self.most.max(2 * self.kept.len());
        }
    }
}
