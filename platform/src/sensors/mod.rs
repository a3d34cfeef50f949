//! Power, heat and memory, as far as the machine reports them. A missing value is unknown, never 0.

mod nvml;
mod sysfs;

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

/// What a device reports at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reading {
    /// The energy used since some earlier time. It never falls, but may rise in steps.
    pub joules: Option<f64>,
    /// The draw, for a device without `joules`.
    pub watts: Option<f64>,
    /// The temperature of the hottest part.
    pub celsius: Option<f64>,
    /// How far the part that is nearest its limit is below that.
    pub headroom_celsius: Option<f64>,
}

/// The sensors of one device.
pub trait Sensor: Debug + Send + Sync {
    /// The interface that the values come from.
    fn source(&self) -> &'static str;

    /// This can take milliseconds.
    fn read(&self) -> Reading;

    /// The device's own memory that no process is using.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
}

/// The sensors of the processors, if Linux's powercap or hwmon has any that this user may read.
pub fn cpu_sensor() -> Option<Arc<dyn Sensor>> {
    Some(Arc::new(sysfs::Sysfs::of_cpu(Path::new("/sys"))?))
}

/// The sensors of the card at a PCI address such as `0000:01:00.0`, through NVML or hwmon.
pub fn gpu_sensor(pci_bus_id: &str, is_integrated: bool) -> Option<Arc<dyn Sensor>> {
    match nvml::Nvidia::at(pci_bus_id) {
        Some(card) => Some(Arc::new(card)),
        None => {
            Some(Arc::new(sysfs::Sysfs::of_card(Path::new("/sys"), pci_bus_id, is_integrated)?))
        }
    }
}
