//! For libraries that panic where they should return an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Calls `work`. If that panics, it gives the message instead of printing it.
///
/// The caller must not go on using what `work` was changing.
pub fn catch_panic<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    static QUIETEN: Once = Once::new();
    // The hook cannot be changed during a panic.
    if !std::thread::panicking() {
        QUIETEN.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !IS_CAUGHT.get() {
                    report(panic);
                }
            }));
        });
    }
    let was_caught = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(was_caught);
    outcome.map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(other) => other.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    })
}
