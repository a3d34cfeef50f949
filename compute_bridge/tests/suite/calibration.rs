//! The capability matrix: filling it, keeping it, and not trusting it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use compute_bridge::{Bridge, BridgeOptions, Device, Gemm, Matrix, Placement};

use crate::support::{eventually, gpu_bridge};

fn options(folder: &Path) -> BridgeOptions {
    BridgeOptions { cache_folder: Some(folder.into()), trusts_software: true, ..Default::default() }
}

fn measured(bridge: &Bridge, device: Device) -> BTreeSet<String> {
    let points = bridge.capabilities().into_iter().filter(|point| point.device == device);
    points.map(|point| format!("{} {} {:?}", point.op, point.family, point.dtype)).collect()
}

#[test]
fn a_calibration_is_kept_until_it_is_stale_or_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let Some(bridge) = gpu_bridge(options(folder.path())) else { return };
    let mut steps = Vec::new();
    let calibration =
        bridge.calibrate(Duration::ZERO, |done, all| steps.push((done, all))).unwrap();
    assert_eq!((steps.len(), steps[62]), (63, (62, 62)));
    // Each sample was filed under the family that it was made for.
    let [on_cpu, on_gpu] = [Device::Cpu, Device::Gpu].map(|device| measured(&bridge, device));
    for crossover in &calibration.crossovers {
        let subject = format!("{} {} {:?}", crossover.op, crossover.family, Some(crossover.dtype));
        assert!(on_cpu.contains(&subject) && on_gpu.contains(&subject), "{subject}");
    }
    assert!(calibration.crossovers.len() >= 12);
    assert!(
        ["upload", "download", "launch", "open"]
            .iter()
            .all(|op| on_gpu.contains(&format!("{op}  None")))
    );
    drop(bridge);

    let next = || Bridge::new(options(folder.path()));
    assert_eq!(measured(&next(), Device::Gpu), on_gpu);
    let other_threads = next();
    other_threads.set_threads(other_threads.threads() + 1).unwrap();
    assert!(other_threads.capabilities().is_empty());

    let path = calibration.path.unwrap();
    let whole = std::fs::read_to_string(&path).unwrap();
    for damaged in [whole.replacen("[[", "[[1", 1), whole[..whole.len() / 2].into(), String::new()]
    {
        std::fs::write(&path, damaged).unwrap();
        assert!(next().capabilities().is_empty());
    }

    // The same file, with a true checksum, as another driver would have left it.
    let (heading, json) = whole.split_once('\n').unwrap();
    let json = json.replace("\"driver\":\"", "\"driver\":\"older ");
    std::fs::write(
        &path,
        format!(
            "{}{:08x}\n{json}",
            &heading[..heading.len() - 8],
            crc32fast::hash(json.as_bytes())
        ),
    )
    .unwrap();
    let upgraded = next();
    assert_eq!(measured(&upgraded, Device::Gpu), on_gpu);
    upgraded.open_gpu().unwrap();
    assert_eq!(
        (measured(&upgraded, Device::Cpu), measured(&upgraded, Device::Gpu).len()),
        (on_cpu, 1)
    );
}

#[test]
fn without_a_calibration_only_enough_work_opens_and_measures_the_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let Some(_) = gpu_bridge(BridgeOptions::default()) else { return };
    let bridge = Bridge::new(options(folder.path()));
    let ones = vec![1.0f32; 1 << 20];
    let square = |side: usize| {
        let matrix = Matrix::new(&ones[..side * side], side, side).unwrap();
        let (values, decision) =
            bridge.run(&Gemm::new(matrix, matrix).unwrap(), Placement::Auto).unwrap();
        assert_eq!(values[side], side as f32);
        decision
    };
    assert!((0..20).all(|_| square(2).device == Device::Cpu));
    assert!(bridge.devices().iter().all(|status| status.is_open == (status.device == Device::Cpu)));

    let side = if cfg!(debug_assertions) { 200 } else { 1024 };
    eventually(|| square(side).reason.starts_with("expected"));
    let on_gpu = measured(&bridge, Device::Gpu);
    assert!(
        on_gpu.contains("gemm square Some(F32)")
            && !on_gpu.iter().any(|subject| subject.starts_with("spmm"))
    );
    bridge.close();
    assert_eq!(
        measured(&Bridge::new(options(folder.path())), Device::Gpu),
        measured(&bridge, Device::Gpu)
    );
}

#[test]
fn compiled_shaders_are_kept_and_a_damaged_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let saved = || {
        let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths
            .into_iter()
            .find(|path| path.file_name().unwrap().to_string_lossy().starts_with("pipelines"))
    };
    let Some(first) = gpu_bridge(options(folder.path())) else { return };
    let is_vulkan = first.open_gpu().unwrap().driver.starts_with("Vulkan");
    drop(first);
    assert_eq!(saved().is_some(), is_vulkan);
    let Some(path) = saved() else { return };
    std::fs::write(&path, "damaged").unwrap();
    drop(gpu_bridge(options(folder.path())));
    assert_ne!(std::fs::read(&path).unwrap(), b"damaged");
}
