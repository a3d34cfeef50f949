//! The machine's adapters, none of which is open yet.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use wgpu::{AdapterInfo, Backend, Features};

use super::timeline::Timeline;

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

/// One adapter for each card that can run our shaders: discrete cards first, and software last.
pub(crate) fn list() -> Vec<Candidate> {
    let mut found = platform::catch_panic(enumerate).unwrap_or_default();
    found.retain(|adapter| adapter.features().contains(Features::IMMEDIATES));
    let offers: Vec<_> = found.iter().map(|it| (it.get_info(), it.features())).collect();
    found
        .retain(|adapter| best_backend(&adapter.get_info(), &offers) == adapter.get_info().backend);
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
            has_f64: raw.features().contains(Features::SHADER_F64),
        };
        Candidate { adapter, raw }
    };
    found.into_iter().enumerate().map(candidate).collect()
}

fn enumerate() -> Vec<wgpu::Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    KEEPS_DRIVERS_LOADED.get_or_init(|| instance.clone());
    pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()))
}

/// Each backend lists a card anew, and on Windows only Vulkan's entry has f64.
fn best_backend(card: &AdapterInfo, offers: &[(AdapterInfo, Features)]) -> Backend {
    // Metal gives no ids, and the others may spell a name in their own ways.
    let is_same_model = |other: &AdapterInfo| {
        other.name == card.name
            || (card.device != 0 && (other.vendor, other.device) == (card.vendor, card.device))
    };
    let merit = |(info, features): &&(AdapterInfo, Features)| {
        let preference = [Backend::Dx12, Backend::Vulkan, Backend::Metal];
        let rank = preference.iter().position(|backend| *backend == info.backend);
        (features.contains(Features::SHADER_F64), rank)
    };
    let best = offers.iter().filter(|(info, _)| is_same_model(info)).max_by_key(merit);
    best.map_or(card.backend, |(info, _)| info.backend)
}

/// Matrix units are used only in the one form that their shader is written for.
pub(super) fn wanted_features(adapter: &wgpu::Adapter) -> Features {
    use wgpu::CooperativeScalarType::{F16, F32};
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

    let plain = offered
        & (Features::IMMEDIATES | Features::SHADER_F64 | Features::PIPELINE_CACHE | for_any)
        | Timeline::wanted_features(offered);
    if has_matrix_units { plain | for_matrices } else { plain }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_keeps_the_backend_that_can_do_more() {
        let offer = |name: &str, device, backend, features| {
            let mut info = AdapterInfo::new(wgpu::DeviceType::DiscreteGpu, backend);
            (info.name, info.device) = (name.into(), device);
            (info, features)
        };
        let (none, doubles) = (Features::empty(), Features::SHADER_F64);
        let offers = [
            offer("Radeon(TM)", 1, Backend::Dx12, none),
            offer("Radeon", 1, Backend::Vulkan, doubles),
            offer("Radeon", 1, Backend::Vulkan, doubles),
            offer("Iris", 2, Backend::Dx12, none),
            offer("Apple M2", 3, Backend::Vulkan, none),
            offer("Apple M2", 0, Backend::Metal, none),
        ];
        let kept = offers.each_ref().map(|(info, _)| best_backend(info, &offers) == info.backend);
        assert_eq!(kept, [false, true, true, true, false, true]);
    }
}
