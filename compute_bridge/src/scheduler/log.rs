use std::collections::VecDeque;

use parking_lot::Mutex;

use super::decision::Decision;

const DECISIONS_KEPT: usize = 10_000;
const WARNINGS_KEPT: usize = 100;

/// The latest decisions, and what has gone wrong with the GPU.
#[derive(Default)]
pub(crate) struct Log {
    decisions: Mutex<VecDeque<Decision>>,
    /// All so far, and how many of them the caller has taken.
    warnings: Mutex<(Vec<String>, usize)>,
}

impl Log {
    /// Gives `decision` its id, and keeps a copy.
    pub fn record(&self, decision: &mut Decision) {
        let mut decisions = self.decisions.lock();
        decision.id = decisions.back().map_or(1, |latest| latest.id + 1);
        if decisions.len() == DECISIONS_KEPT {
            decisions.pop_front();
        }
        decisions.push_back(decision.clone());
    }

    pub fn decisions(&self) -> Vec<Decision> {
        self.decisions.lock().iter().cloned().collect()
    }

    /// Each warning is given once.
    pub fn warn(&self, warning: String) {
        let (warnings, _) = &mut *self.warnings.lock();
        if warnings.len() < WARNINGS_KEPT && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let (warnings, taken) = &mut *self.warnings.lock();
        warnings[std::mem::replace(taken, warnings.len())..].to_vec()
    }
}
