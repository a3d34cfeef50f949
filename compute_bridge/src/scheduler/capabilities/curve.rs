use serde::{Deserialize, Serialize};

/// Sizes within this factor of each other share a point.
const POINT_WIDTH: f64 = 1.5;
/// Within this factor, a point is evidence for a size.
const NEAR: f64 = 4.0;
/// About the seconds that waking threads or submitting to a device takes.
const FIXED_COST: f64 = 50e-6;

/// Seconds over size, as measured points in order of size.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Curve(Vec<(f64, f64)>);

impl Curve {
    pub fn points(&self) -> &[(f64, f64)] {
        &self.0
    }

    /// A straight line between two points. Outside them, a time that is mostly fixed cost says
    /// nothing about much larger sizes, and any other is taken to grow with the size.
    pub fn seconds(&self, size: f64) -> Option<f64> {
        match self.0.split_at(self.0.partition_point(|point| point.0 < size)) {
            ([.., (from, start)], [(to, end), ..]) => {
                Some(start + (end - start) * (size - from) / (to - from))
            }
            ([], [(first, seconds), ..]) => {
                Some((seconds * size / first).max(seconds.min(FIXED_COST)))
            }
            ([.., (last, seconds)], []) if *seconds < 4.0 * FIXED_COST && size > NEAR * last => {
                None
            }
            ([.., (from, start), (to, end)], []) => {
                let (rate, slope) = (end / to, (end - start) / (to - from));
                (slope > rate / 2.0 || size <= NEAR * NEAR * to)
                    .then(|| end + (size - to) * slope.clamp(rate / 4.0, rate))
            }
            ([(only, seconds)], []) => Some(seconds * size / only),
            ([], []) => None,
        }
    }

    /// Adds a point, or moves the one that is there halfway.
    ///
    /// Disturbances only ever slow a run down, so one that is `is_doubtful` cannot raise a point.
    pub fn learn(&mut self, size: f64, seconds: f64, is_doubtful: bool) {
        if size <= 0.0 || seconds <= 0.0 {
            return;
        }
        match self.position_near(size, POINT_WIDTH) {
            Some(position) => {
                let (known_size, known) = &mut self.0[position];
                let scaled = seconds * *known_size / size;
                if scaled < *known || !is_doubtful {
                    *known = (*known * scaled).sqrt();
                }
            }
            None if is_doubtful
                && self.seconds(size).is_some_and(|known| known < seconds)
                && self.position_near(size, NEAR).is_some() => {}
            None => self.0.insert(self.0.partition_point(|point| point.0 < size), (size, seconds)),
        }
    }

    fn position_near(&self, size: f64, factor: f64) -> Option<usize> {
        self.0.iter().position(|point| (size / factor..=size * factor).contains(&point.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_interpolates_and_extrapolates() {
        let mut curve = Curve::default();
        assert_eq!(curve.seconds(1.0), None);
        curve.learn(64.0, 32.0, false);
        curve.learn(4.0, 2.0, false);
        assert_eq!(
            [2.0, 16.0, 128.0].map(|size| curve.seconds(size).unwrap().round()),
            [1.0, 8.0, 64.0]
        );
        assert_eq!(Curve(vec![(4.0, FIXED_COST)]).seconds(4000.0), None);
        assert_eq!(Curve(vec![(1.0, 0.7e-3), (4.0, 0.8e-3)]).seconds(4000.0), None);
    }

    #[test]
    fn only_a_trusted_run_makes_it_slower() {
        let mut curve = Curve(vec![(4.0, 4.0)]);
        curve.learn(4.0, 16.0, true);
        curve.learn(8.0, 100.0, true);
        assert_eq!(curve.points(), [(4.0, 4.0)]);
        curve.learn(4.0, 16.0, false);
        assert_eq!(curve.points(), [(4.0, 8.0)]);
        curve.learn(4.0, 2.0, true);
        assert_eq!(curve.points(), [(4.0, 4.0)]);
    }
}
