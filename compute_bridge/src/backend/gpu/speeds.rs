//! How fast each shader has run, by which long work is cut into short submissions.
//!
//! Windows resets a card that spends two seconds on one, and other systems with a display do much
//! the same. A cut falls between workgroups, so it changes no bit of the result.

use std::time::Duration;

use foldhash::HashMap;

use super::{Dispatch, Shader};

/// It leaves room for a shape on which a shader is twenty times slower than was measured.
pub(super) const LONGEST_SUBMISSION: Duration = Duration::from_millis(100);
/// Of cost a second, until a shader has been timed. Integrated cards reach it in f64.
const CAUTIOUS_SPEED: f64 = 2e9;

pub(super) struct Speeds {
    measured: HashMap<Shader, f64>,
    longest_seconds: f64,
}

impl Speeds {
    pub fn new(longest_submission: Duration) -> Self {
        Self { measured: HashMap::default(), longest_seconds: longest_submission.as_secs_f64() }
    }

    /// If `dispatches` are too long for one submission, how many workgroups of the first to run alone.
    pub fn portion(&self, dispatches: &[Dispatch]) -> Option<usize> {
        let first = dispatches.first()?;
        let total: f64 = dispatches.iter().map(|dispatch| self.seconds(dispatch)).sum();
        let share = (self.longest_seconds / self.seconds(first)).min(1.0);
        let workgroups = (share * first.workgroups as f64) as usize;
        (total > self.longest_seconds).then_some(workgroups.max(1).min(first.workgroups))
    }

    pub fn learn(&mut self, dispatch: &Dispatch, time: Duration) {
        let seconds = time.as_secs_f64();
        // A short run is mostly launch, so it can only show that a shader is faster than was thought.
        let is_telling = seconds > self.longest_seconds / 2.0 || seconds < self.seconds(dispatch);
        if dispatch.cost > 0 && is_telling {
            self.measured.insert(dispatch.shader.clone(), dispatch.cost as f64 / seconds);
        }
    }

    fn seconds(&self, dispatch: &Dispatch) -> f64 {
        match dispatch.cost {
            0 => 0.0,
            cost => cost as f64 / self.measured.get(&dispatch.shader).unwrap_or(&CAUTIOUS_SPEED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Dtype;

    #[test]
    fn portions_follow_the_measured_speed() {
        let shader = Shader::new(Dtype::F32, &[]);
        let work = |cost| [Dispatch::new(shader.clone(), 1000, vec![], vec![]).costing(cost)];
        let mut speeds = Speeds::new(Duration::from_secs(1));
        assert_eq!(speeds.portion(&work(1_000_000)), None);
        assert_eq!(speeds.portion(&work(8_000_000_000)), Some(250));

        speeds.learn(&work(2_000_000_000)[0], Duration::from_millis(10));
        speeds.learn(&work(1000)[0], Duration::from_millis(1));
        assert_eq!(speeds.portion(&work(8_000_000_000)), None);

        speeds.learn(&work(8_000_000_000)[0], Duration::from_secs(8));
        assert_eq!(speeds.portion(&work(8_000_000_000)), Some(125));
    }
}
