//! The line that tells a person how a long statement is doing.

use std::time::{Duration, Instant};

use compute_bridge::Cancel;
use query::Progress;

const QUIET_AT_FIRST: Duration = Duration::from_millis(700);
const WIDTH: usize = 24;

/// Watches one piece of work.
pub(crate) struct Status<'a, L> {
    cancel: &'a Cancel,
    latest: L,
    started: Instant,
    earlier_runs: usize,
}

impl<'a, L: Fn() -> Option<Progress>> Status<'a, L> {
    /// `latest` gives the last step of any training.
    pub fn new(cancel: &'a Cancel, latest: L) -> Self {
        let earlier_runs = latest().map_or(0, |it| it.run);
        Self { cancel, latest, started: Instant::now(), earlier_runs }
    }

    /// `None` while the work is young. Work of no known length gets a bar that sweeps.
    pub fn line(&self) -> Option<String> {
        let elapsed = Some(self.started.elapsed()).filter(|it| *it >= QUIET_AT_FIRST)?;
        let training =
            (self.latest)().filter(|it| it.run > self.earlier_runs && it.epoch < it.epochs);
        let (share, detail) = match (training, self.cancel.share_done()) {
            (Some(Progress { epoch, epochs, loss, .. }), _) => (
                Some(epoch as f32 / epochs as f32),
                format!(", step {epoch} of {epochs}, loss {loss:.4}"),
            ),
            (None, Some(share)) => (Some(share), format!(", {:.0}%", (100.0 * share).floor())),
            (None, None) => (None, String::new()),
        };
        let swept = (elapsed.as_millis() / 80) as usize % WIDTH;
        let is_lit = |at: usize| match share {
            Some(share) => (at as f32) < share * WIDTH as f32,
            None => (at + WIDTH - swept) % WIDTH < 4,
        };
        let bar = String::from_iter((0..WIDTH).map(|at| if is_lit(at) { '█' } else { '░' }));
        Some(format!("{bar} {}s{detail}", elapsed.as_secs()))
    }
}
