//! The machine's adapters, none of which is open yet.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

/// Dropping the last instance unloads the drivers, whose code a thread that used them still runs as it ends.
static KEEPS_DRIVERS_LOADED: OnceLock<wgpu::Instance> = OnceLock::new();

/// A GPU, or an emulation of one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Adapter {
    /// The card's name. A second card of the same name has ` #2` added.
    pub name: String,
    /// The graphics interface and the driver's version.
    pub driver: String,
    /// Whether it is an emulation on the CPU, such as lavapipe.
    pub is_software: bool,
    /// Whether it computes in f64.
    pub has_f64: bool,
}

#[derive(Debug)]
pub(crate) struct Candidate {
    pub adapter: Adapter,
    pub(super) raw: wgpu::Adapter,
}

/// Every adapter that can run our shaders: discrete cards first, and software last.
pub(crate) fn list() -> Vec<Candidate> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    KEEPS_DRIVERS_LOADED.get_or_init(|| instance.clone());
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    found.retain(|adapter| adapter.features().contains(wgpu::Features::IMMEDIATES));
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::Cpu => 2,
        _ => 1,
    });
    let names: Vec<_> = found.iter().map(|adapter| adapter.get_info().name).collect();
    let candidate = |(position, raw): (usize, wgpu::Adapter)| {
        let info = raw.get_info();
        let adapter = Adapter {
            name: match names[..position].iter().filter(|&earlier| *earlier == info.name).count() {
                0 => info.name,
                twins => format!("{} #{}", info.name, twins + 1),
            },
            driver: format!("{:?}, {} {}", info.backend, info.driver, info.driver_info),
            is_software: info.device_type == wgpu::DeviceType::Cpu,
            has_f64: raw.features().contains(wgpu::Features::SHADER_F64),
        };
        Candidate { adapter, raw }
    };
    found.into_iter().enumerate().map(candidate).collect()
}

/// Matrix units are used only in the one form that their shader is written for.
pub(super) fn wanted_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    use wgpu::CooperativeScalarType::{F16, F32};
    use wgpu::Features;
    // A shader from outside may use these too.
    let for_any = Features::SHADER_F16 | Features::SUBGROUP | Features::SUBGROUP_BARRIER;
    let for_matrices = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | for_any;
    let is_ours = |form: &wgpu::CooperativeMatrixProperties| {
        (form.m_size, form.n_size, form.k_size, form.ab_type, form.cr_type)
            == (16, 16, 16, F16, F32)
    };
    let (offered, info) = (adapter.features(), adapter.get_info());
    let has_matrix_units = offered.contains(for_matrices)
        && (info.subgroup_min_size, info.subgroup_max_size) == (32, 32)
        && adapter.cooperative_matrix_properties().iter().any(is_ours);

    let plain = offered & (Features::IMMEDIATES | Features::SHADER_F64 | for_any);
    if has_matrix_units { plain | for_matrices } else { plain }
}
