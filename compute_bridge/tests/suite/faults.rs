//! A driver that fails on request.

use std::sync::Arc;

use compute_bridge::{Bridge, BridgeOptions, Device, DriverLayer, Dtype, Estimator, GpuOptions};
use parking_lot::Mutex;

use crate::support::gpu_bridge;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// The device is destroyed, which wgpu announces.
    DeviceLoss,
    /// The driver loses the device, on which wgpu's waits panic.
    DriverReset,
    /// One submission, `after` that many others, is reported as done but never runs.
    DroppedSubmission { after: usize },
    /// The driver refuses the next allocation.
    OutOfMemory,
}

#[derive(Debug, Default)]
pub struct FaultyDriver {
    device: Mutex<Option<wgpu::Device>>,
    pending: Mutex<Option<Fault>>,
    /// What it does to each f32 of a result.
    damage: Option<fn(f32) -> f32>,
}

impl FaultyDriver {
    pub fn damaging(damage: fn(f32) -> f32) -> BridgeOptions {
        Arc::new(Self { damage: Some(damage), ..Self::default() }).beneath(preferring_gpu())
    }

    /// A bridge with an open GPU, and its driver.
    pub fn open(options: impl Into<BridgeOptions>) -> Option<(Bridge, Arc<Self>)> {
        let driver = Arc::<Self>::default();
        Some((gpu_bridge(driver.clone().beneath(options.into()))?, driver))
    }

    fn beneath(self: Arc<Self>, options: BridgeOptions) -> BridgeOptions {
        BridgeOptions { gpu: GpuOptions { layer: Some(self), ..options.gpu }, ..options }
    }

    pub fn inject(&self, fault: Fault) {
        match fault {
            Fault::DeviceLoss => self.device.lock().take().unwrap().destroy(),
            later => *self.pending.lock() = Some(later),
        }
    }
}

impl DriverLayer for FaultyDriver {
    fn opened(&self, device: &wgpu::Device) {
        (*self.device.lock(), *self.pending.lock()) = (Some(device.clone()), None);
    }

    fn allocating(&self) -> Result<(), String> {
        let refusal = self.pending.lock().take_if(|fault| matches!(fault, Fault::OutOfMemory));
        refusal.map_or(Ok(()), |_| Err("Out of Memory".into()))
    }

    fn submitting(&self) -> bool {
        let is_due = |fault: &mut Fault| match fault {
            Fault::DroppedSubmission { after } => {
                after.checked_sub(1).map(|n| *after = n).is_none()
            }
            _ => false,
        };
        self.pending.lock().take_if(is_due).is_none()
    }

    fn waiting(&self) {
        if matches!(*self.pending.lock(), Some(Fault::DriverReset)) {
            std::panic::resume_unwind(Box::new("Error in Device::poll"));
        }
    }

    fn downloaded(&self, dtype: Dtype, values: &mut [u8]) {
        if let (Some(damage), Dtype::F32) = (self.damage, dtype) {
            bytemuck::cast_slice_mut(values).iter_mut().for_each(|value| *value = damage(*value));
        }
    }
}

/// Options under which `auto` takes any adapter for twice as fast as the CPU.
pub fn preferring_gpu() -> BridgeOptions {
    #[derive(Debug)]
    struct TwiceAsFast;

    impl Estimator for TwiceAsFast {
        fn seconds(&self, _: &str, device: Device) -> f64 {
            if device == Device::Gpu { 500.0 } else { 1000.0 }
        }
    }
    BridgeOptions {
        trusts_software: true,
        estimator: Some(Arc::new(TwiceAsFast)),
        ..Default::default()
    }
}
