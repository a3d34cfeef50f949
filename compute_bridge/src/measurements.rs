//! What recent operations cost, by kind and size.

use std::collections::{HashMap, VecDeque};

use crate::{Device, Dtype};

/// Disturbances only ever slow a run down, so the best of a few recent ones predicts the next.
const RUNS_REMEMBERED: usize = 4;

/// Something whose time grows with a size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Activity {
    Kernel { family: &'static str, dtype: Dtype, device: Device },
    Upload,
    Download,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Estimate {
    pub seconds: f64,
    /// How many runs it rests on.
    pub runs: usize,
}

/// Seconds for each unit of size, in buckets that are a factor of two wide.
#[derive(Default)]
pub(crate) struct Measurements(HashMap<(Activity, i32), VecDeque<f64>>);

impl Measurements {
    pub fn record(&mut self, activity: Activity, size: f64, seconds: f64) {
        if size > 0.0 {
            let rates = self.0.entry((activity, bucket(size))).or_default();
            rates.push_front(seconds / size);
            rates.truncate(RUNS_REMEMBERED);
        }
    }

    /// Rates change with size, so only the same bucket and its neighbours are evidence.
    pub fn estimate(&self, activity: Activity, size: f64) -> Option<Estimate> {
        let own = bucket(size);
        let nearest = [own, own.saturating_add(1), own.saturating_sub(1)];
        let rates = nearest.into_iter().find_map(|bucket| self.0.get(&(activity, bucket)))?;
        let best = rates.iter().copied().reduce(f64::min)?;
        Some(Estimate { seconds: best * size, runs: rates.len() })
    }
}

fn bucket(size: f64) -> i32 {
    size.log2().floor() as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimates_scale_from_similar_sizes_of_the_same_activity() {
        let mut measured = Measurements::default();
        measured.record(Activity::Upload, 1024.0, 8.0);
        measured.record(Activity::Upload, 1024.0, 2.0);
        let estimate = measured.estimate(Activity::Upload, 2048.0);
        assert_eq!(estimate, Some(Estimate { seconds: 4.0, runs: 2 }));
        assert_eq!(measured.estimate(Activity::Upload, 65536.0), None);
        assert_eq!(measured.estimate(Activity::Download, 1024.0), None);
    }

    #[test]
    fn an_old_fast_run_is_forgotten() {
        let mut measured = Measurements::default();
        measured.record(Activity::Upload, 1.0, 1.0);
        (0..RUNS_REMEMBERED).for_each(|_| measured.record(Activity::Upload, 1.0, 5.0));
        assert_eq!(measured.estimate(Activity::Upload, 1.0).unwrap().seconds, 5.0);
    }
}
