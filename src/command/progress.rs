//! Progress bars. They draw on standard error, and only if that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::Database;

const QUIET_AT_FIRST: Duration = Duration::from_millis(700);
const SWEEP_WIDTH: usize = 24;

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

/// Calls `work` with a function that takes the number of steps done, and of all steps.
pub fn with_steps<R>(work: impl FnOnce(&dyn Fn(usize, usize)) -> R) -> R {
    let bar = ProgressBar::no_length().with_style(style("measuring {wide_bar} {pos}/{len}"));
    let outcome = work(&|done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    outcome
}

/// Shows the epochs of a training. Other work has no known length, so its bar sweeps.
pub struct StatementBar<'a> {
    database: &'a Database,
    bar: ProgressBar,
    started: Instant,
    earlier_trainings: usize,
    is_shown: bool,
}

impl<'a> StatementBar<'a> {
    pub fn new(database: &'a Database) -> Self {
        let earlier_trainings = database.session.engine().latest_progress().map_or(0, |it| it.run);
        let bar = ProgressBar::hidden();
        let started = Instant::now();
        Self { database, bar, started, earlier_trainings, is_shown: false }
    }

    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn tick(&mut self) {
        let elapsed = self.started.elapsed();
        if elapsed < QUIET_AT_FIRST {
            return;
        }
        let training = self.database.session.engine().latest_progress();
        match training.filter(|it| it.run > self.earlier_trainings && it.epoch < it.epochs) {
            Some(training) => {
                self.bar.set_style(style("{bar:24} {elapsed}, epoch {pos} of {len}, {msg}"));
                self.bar.set_length(training.epochs as u64);
                self.bar.set_position(training.epoch as u64);
                self.bar.set_message(format!("loss {:.4}", training.loss));
            }
            None => {
                let lit = (elapsed.as_millis() / 80) as usize % SWEEP_WIDTH;
                let cell =
                    |at| if (at + SWEEP_WIDTH - lit) % SWEEP_WIDTH < 4 { '█' } else { '░' };
                self.bar.set_style(style("{msg} {elapsed}"));
                self.bar.set_message((0..SWEEP_WIDTH).map(cell).collect::<String>());
            }
        }
        if !std::mem::replace(&mut self.is_shown, true) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}

impl Drop for StatementBar<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
