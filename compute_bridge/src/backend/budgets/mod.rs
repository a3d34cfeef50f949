//! Power and heat: a thread watches each device's sensors, and work waits when it must.

mod governor;
mod monitor;

pub use self::governor::Targets;
pub(crate) use self::monitor::Monitor;
use super::device::Device;

/// One row of `system.budgets`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Budget {
    /// The name of the setting.
    pub name: &'static str,
    /// What it is held for.
    pub device: Device,
    /// The limit or the target, in the setting's unit.
    pub limit: Option<f64>,
    /// The present value, where it is known.
    pub used: Option<f64>,
    /// The most memory that was reserved at once since the limit was set.
    pub peak: Option<f64>,
    /// Whether it holds, and if not why.
    pub status: String,
}

impl Budget {
    /// The row of a limit on memory, which always holds.
    pub fn of_memory(
        name: &'static str,
        device: Device,
        limit: usize,
        used: usize,
        peak: usize,
    ) -> Self {
        let [limit, used, peak] = [limit, used, peak].map(|bytes| Some(bytes as f64));
        Self { name, device, limit, used, peak, status: "ok".into() }
    }
}
