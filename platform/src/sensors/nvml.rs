//! NVIDIA's cards, through the library that their driver installs.

use std::sync::LazyLock;

use nvml_wrapper::enum_wrappers::device::{TemperatureSensor, TemperatureThreshold};
use nvml_wrapper::{Device, Nvml};

use super::{Reading, Sensor};

/// Never unloaded: the threads that called it may outlive any one sensor.
static LIBRARY: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

#[derive(Debug)]
pub(super) struct Nvidia {
    card: Device<'static>,
    /// Where the card starts to slow itself down.
    limit_celsius: Option<u32>,
}

impl Nvidia {
    pub fn at(pci_bus_id: &str) -> Option<Self> {
        let card = LIBRARY.as_ref()?.device_by_pci_bus_id(pci_bus_id).ok()?;
        let limits = [TemperatureThreshold::GpuMax, TemperatureThreshold::Slowdown];
        let limit_celsius =
            limits.into_iter().filter_map(|kind| card.temperature_threshold(kind).ok()).min();
        Some(Self { card, limit_celsius })
    }
}

impl Sensor for Nvidia {
    fn source(&self) -> &'static str {
        "NVML"
    }

    fn read(&self) -> Reading {
        let card = &self.card;
        let joules = card.total_energy_consumption().ok().map(|milli| milli as f64 / 1e3);
        // The card's own figure for power is an average over a second.
        let watts = joules.is_none().then(|| card.power_usage().ok()).flatten();
        let celsius = card.temperature(TemperatureSensor::Gpu).ok().map(f64::from);
        Reading {
            joules,
            watts: watts.map(|milli| f64::from(milli) / 1e3),
            celsius,
            headroom_celsius: celsius
                .zip(self.limit_celsius)
                .map(|(now, limit)| f64::from(limit) - now),
        }
    }

    fn free_bytes(&self) -> Option<u64> {
        Some(self.card.memory_info().ok()?.free)
    }
}
