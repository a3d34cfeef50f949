//! The two devices, with their memory and their budgets. They run whatever an operation gives them.

mod budgets;
mod cache_file;
mod cancel;
mod cpu;
mod device;
mod gpu;
mod throttle;

pub(crate) use self::budgets::Monitor;
pub use self::budgets::{Budget, Targets};
pub(crate) use self::cache_file::CacheFile;
pub use self::cancel::{Cancel, CancelOnDrop};
pub(crate) use self::cpu::{Cpu, HostPool, RawBuffer};
pub use self::cpu::{HostBuffer, MemoryAccount, Reservation};
pub use self::device::{Device, Phases};
pub(crate) use self::gpu::adapters;
pub use self::gpu::{Adapter, DriverLayer, GpuOptions};
pub(crate) use self::gpu::{
    Bindings, DEEPEST_TILE, DeviceBuffer, Dispatch, Gpu, Job, LEAST_BUDGET_BYTES, Limits,
    MOST_TURNS, OutsideShader, POISON_WGSL, RECEIPT_WGSL, Region, Shader,
};
pub use self::throttle::Throttle;
