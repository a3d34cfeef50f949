use std::collections::VecDeque;

use parking_lot::Mutex;

const EPOCHS_KEPT: usize = 10_000;

/// One row of `system.progress`: an epoch that has ended.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// Which training, counted from 1.
    pub run: usize,
    /// How many of its epochs have ended.
    pub epoch: usize,
    /// How many it has.
    pub epochs: usize,
    /// The mean over the labelled nodes.
    pub loss: f64,
}

/// The number of trainings that have begun, and their latest epochs.
#[derive(Debug, Default)]
pub(crate) struct ProgressLog(Mutex<(usize, VecDeque<Progress>)>);

impl ProgressLog {
    pub fn rows(&self) -> Vec<Progress> {
        self.0.lock().1.iter().copied().collect()
    }

    pub fn latest(&self) -> Option<Progress> {
        self.0.lock().1.back().copied()
    }

    pub fn reporter(&self, epochs: usize) -> impl Fn(usize, f64) + Sync {
        let mut log = self.0.lock();
        log.0 += 1;
        let run = log.0;
        move |epoch, loss| {
            let (_, rows) = &mut *self.0.lock();
            rows.push_back(Progress { run, epoch, epochs, loss });
            rows.drain(..rows.len().saturating_sub(EPOCHS_KEPT));
        }
    }
}
