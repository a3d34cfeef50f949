//! Hands statements that follow one another to the same thread, while both sides are still awake.
//!
//! Waking a thread on another core, whose caches are cold, takes as long as a search does on a GPU.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a thread looks for the next statement, and a caller for its outcome.
const LINGER: Duration = Duration::from_micros(300);
const PATIENCE: Duration = Duration::from_millis(2);
/// With fewer, the looking would slow down the statement itself.
const FEWEST_CORES: usize = 4;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub(crate) struct Relay {
    has_spare_cores: bool,
    /// Whoever takes it must send some work.
    lingering: Mutex<Option<SyncSender<Work>>>,
}

impl Relay {
    pub fn new(cores: usize) -> Self {
        Self { has_spare_cores: cores >= FEWEST_CORES, lingering: Mutex::default() }
    }

    /// Gives `work` back, unless a thread is waiting for some.
    pub fn offer(&self, work: Work) -> Option<Work> {
        match self.lingering.lock().take() {
            Some(thread) => thread.send(work).err().map(|refused| refused.0),
            None => Some(work),
        }
    }

    /// Does `work`, and then all that is offered soon enough.
    pub fn serve(&self, work: Work) {
        work();
        while let Some(work) = self.linger() {
            work();
        }
    }

    fn linger(&self) -> Option<Work> {
        let (sender, offers) = mpsc::sync_channel(1);
        match &mut *self.lingering.lock() {
            vacant @ None if self.has_spare_cores => *vacant = Some(sender),
            _ => return None,
        }
        spin(&offers, LINGER).or_else(|| {
            // An offer is sent under this lock, so without one the sender that is there is still ours.
            let mut lingering = self.lingering.lock();
            offers.try_recv().inspect_err(|_| *lingering = None).ok()
        })
    }

    pub fn look_for<T>(&self, outcome: &Receiver<T>) -> Option<T> {
        self.has_spare_cores.then(|| spin(outcome, PATIENCE))?
    }
}

fn spin<T>(receiver: &Receiver<T>, time: Duration) -> Option<T> {
    let started = Instant::now();
    while started.elapsed() < time {
        if let Ok(value) = receiver.try_recv() {
            return Some(value);
        }
        thread::yield_now();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_work_is_done_once_however_it_meets_the_end_of_a_wait() {
        let (relay, (done, results)) = (Relay::new(FEWEST_CORES), mpsc::channel());
        thread::scope(|scope| {
            for turn in 0..400 {
                let (relay, done) = (&relay, done.clone());
                if let Some(work) = relay.offer(Box::new(move || done.send(turn).unwrap())) {
                    scope.spawn(move || relay.serve(work));
                }
                assert_eq!(results.recv_timeout(Duration::from_secs(60)), Ok(turn));
                thread::sleep(LINGER * (turn % 5) / 3);
            }
        });
        assert!(results.try_recv().is_err());
    }
}
