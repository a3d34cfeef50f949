//! The threads that queries run on. They are our own, so callers may use any executor or none.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use query::lending_thread;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::relay::Relay;
use crate::{Error, Result};

/// Plans and expressions are trees, and are walked recursively.
const STACK_BYTES: usize = 16 << 20;
/// Longer than a call to a worker that does not answer can last.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Executor(Option<Runtime>, Arc<Relay>);

impl Executor {
    pub fn start() -> Result<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        // An rlimit counts the whole of each stack, and these may take an eighth of it.
        let affordable = platform::memory().total / 8 / STACK_BYTES;
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.min(affordable).max(1))
            .thread_name("gemmdb-query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build();
        Ok(Self(Some(runtime.map_err(Error::Threads)?), Arc::new(Relay::new(cores))))
    }

    /// Calls `work` so that the tasks that it spawns go to these threads.
    pub fn within<R>(&self, work: impl FnOnce() -> R) -> R {
        let _entered = self.0.as_ref().map(Runtime::enter);
        work()
    }

    /// Gives `work` a thread that it may block, but on which a query still yields now and then.
    pub fn spawn(&self, work: impl AsyncFnOnce() + Send + 'static) {
        let work = Box::new(|| lending_thread(|| Handle::current().block_on(work())));
        if let Some(runtime) = &self.0
            && let Some(work) = self.1.offer(work)
        {
            let relay = self.1.clone();
            runtime.spawn_blocking(move || relay.serve(work));
        }
    }

    /// The first value of `outcome`, if it comes before this thread had better sleep.
    pub fn look_for<T>(&self, outcome: &mpsc::Receiver<T>) -> Option<T> {
        self.1.look_for(outcome)
    }

    pub async fn drive<R>(&self, future: impl Future<Output = R>) -> R {
        let mut future = pin!(future);
        poll_fn(|context| self.within(|| future.as_mut().poll(context))).await
    }
}

impl Drop for Executor {
    /// Waiting for the threads would panic inside the caller's async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            // glibc's `pthread_detach` can crash on a thread that is just ending. So the runtime's
            // threads are joined, by one that is detached while it still waits for the runtime.
            let (sender, receiver) = mpsc::channel();
            match thread::Builder::new().spawn(move || receiver.recv().map(wind_down)).map(drop) {
                Ok(()) => drop(sender.send(runtime)),
                Err(_) => runtime.shutdown_background(),
            }
        }
        platform::release_freed_memory();
    }
}

/// Lets abandoned tasks end by themselves. A shutdown cancels them in any order, and one of
/// datafusion-distributed panics if it sees that happen to its children.
fn wind_down(runtime: Runtime) {
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 && start.elapsed() < LONGEST_WIND_DOWN {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Unlike tokio's own, this may be called from within a task, whose spent budget must not stall it.
pub(crate) fn block_on<R>(future: impl Future<Output = R>) -> R {
    lending_thread(|| pollster::block_on(tokio::task::unconstrained(future)))
}
