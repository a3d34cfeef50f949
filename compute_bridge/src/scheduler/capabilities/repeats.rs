//! What this process has seen of calls with exactly the same shapes, which beats any curve.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use crate::backend::Device;
use crate::tensor::Owner;

/// Disturbances only ever slow a run down, so the best of a few recent ones predicts the next.
const RUNS_REMEMBERED: usize = 4;
/// After this many runs in a row on one device, the other is due for another try. The first
/// time comes soon, as the other's runs were the shape's first, and found the caches cold.
const RUNS_UNTIL_STALE: [usize; 3] = [12, 48, 200];
const MOST_SHAPES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Repeats {
    shapes: HashMap<u64, Repeat>,
    /// What the operands of each owner would have saved so far, had they been uploaded.
    forgone: Vec<(Weak<dyn Any + Send + Sync>, f64)>,
}

#[derive(Debug, Default)]
pub(crate) struct Repeat {
    /// For the CPU and the GPU, newest first, without the costs that are paid only once.
    seconds: [VecDeque<f64>; 2],
    streak: (usize, usize),
    times_stale: usize,
    /// On either device.
    pub calls: usize,
    /// The seconds for each byte of recent uploads of lasting operands, with all that it entailed.
    pub first_upload_rate: Option<f64>,
    pub gpu_failure: Option<String>,
}

impl Repeats {
    pub fn of(&mut self, shapes: u64) -> &mut Repeat {
        if self.shapes.len() >= MOST_SHAPES && !self.shapes.contains_key(&shapes) {
            self.shapes.clear();
        }
        self.shapes.entry(shapes).or_default()
    }

    /// Calls of every shape add to it: searches of one column differ with each filter.
    pub fn forgone(&mut self, owner: &Owner) -> &mut f64 {
        self.forgone.retain(|(known, _)| known.strong_count() > 0);
        let owner = Arc::downgrade(owner);
        let position = self
            .forgone
            .iter()
            .position(|(known, _)| known.ptr_eq(&owner))
            .unwrap_or(self.forgone.len());
        if position == self.forgone.len() {
            self.forgone.push((owner, 0.0));
        }
        &mut self.forgone[position].1
    }
}

impl Repeat {
    pub fn runs(&self, device: Device) -> usize {
        self.seconds[side(device)].len()
    }

    pub fn best(&self, device: Device) -> Option<f64> {
        self.seconds[side(device)].iter().copied().reduce(f64::min)
    }

    pub fn record(&mut self, device: Device, seconds: f64) {
        let side = side(device);
        self.calls += 1;

        self.seconds[side].push_front(seconds);
        self.seconds[side].truncate(RUNS_REMEMBERED);
        self.streak = (side, if self.streak.0 == side { self.streak.1 + 1 } else { 1 });
        if self.streak.1 >= RUNS_UNTIL_STALE[self.times_stale.min(RUNS_UNTIL_STALE.len() - 1)] {
            let best = self.seconds[1 - side].drain(..).reduce(f64::min);
            self.seconds[1 - side].extend(best);
            (self.gpu_failure, self.streak.1) = (None, 0);
            self.times_stale += 1;
        }
    }
}

fn side(device: Device) -> usize {
    usize::from(device == Device::Gpu)
}
