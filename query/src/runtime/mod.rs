//! What the statements of a database share: memory, the cache, settings and the bridge.

mod assumptions;
mod cache;
mod claims;
mod engine;
mod execution;
mod kernels;
mod lease;
mod memory;
mod progress;
mod settings;
mod stores;
mod threads;
mod writers;

pub(crate) use self::assumptions::{Assumption, Recording};
pub(crate) use self::cache::Derived;
pub(crate) use self::claims::{Claim, Writer};
pub use self::engine::Engine;
pub use self::execution::Argument;
pub(crate) use self::execution::{Execution, ExecutionSlot, LARGEST_CONSTANT_BYTES, bare_context};
pub(crate) use self::kernels::Kernels;
pub(crate) use self::lease::Lease;
pub(crate) use self::memory::{HostMemory, WriteAllowance};
pub use self::progress::Progress;
pub(crate) use self::settings::Settings;
pub(crate) use self::stores::{is_remote, new_store};
pub use self::threads::lending_thread;
pub(crate) use self::threads::{blocking, in_background, outcome_of, wait_for};
