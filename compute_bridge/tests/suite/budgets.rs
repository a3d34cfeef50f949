//! Memory, power and heat budgets, with scripted sensors; and cancellation.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use compute_bridge::{
    Bridge, BridgeOptions, Cancel, Csr, Decision, Device, Error, Gemm, GpuOptions, Matrix, Owner,
    Placement, Reading, Reduce, Sensor, Spmm,
};

use crate::faults::preferring_gpu;
use crate::support::{budget, eventually, gpu_bridge};

#[derive(Debug, Default)]
struct Script {
    reading: Mutex<Reading>,
    reads: AtomicUsize,
}

impl Script {
    /// Returns once the bridge has taken the new values in.
    fn show(&self, watts: f64, headroom: f64) {
        *self.reading.lock().unwrap() =
            Reading { watts: Some(watts), headroom_celsius: Some(headroom), ..Reading::default() };
        let seen = self.reads.load(Ordering::SeqCst);
        eventually(|| self.reads.load(Ordering::SeqCst) > seen + 2);
    }
}

impl Sensor for Script {
    fn source(&self) -> &'static str {
        "a script"
    }

    fn read(&self) -> Reading {
        self.reads.fetch_add(1, Ordering::SeqCst);
        *self.reading.lock().unwrap()
    }

    fn free_bytes(&self) -> Option<u64> {
        Some(50_000_000)
    }
}

fn scripted_gpu() -> Option<(Bridge, Arc<Script>)> {
    let script = Arc::new(Script::default());
    let gpu = GpuOptions {
        sensor: Some(script.clone()),
        max_binding_bytes: Some(1 << 14),
        ..Default::default()
    };
    let options = BridgeOptions { gpu, ..preferring_gpu() };
    Some((gpu_bridge(options)?, script))
}

/// A product of several blocks, whose every value needs all 53 bits of an f64.
fn product(bridge: &Bridge, placement: Placement) -> Decision {
    let (a, b) = (vec![1.0 + f64::EPSILON; 600 * 8], vec![0.125; 8 * 300]);
    let op = Gemm::new(Matrix::new(&a, 600, 8).unwrap(), Matrix::new(&b, 8, 300).unwrap()).unwrap();
    let (values, decision) = bridge.run(&op, placement).unwrap();
    assert!(
        values.iter().all(|&value| value > 1.0 && value <= 1.0 + 2.0 * f64::EPSILON),
        "{:?}",
        values[0]
    );
    decision
}

fn is_paced(decision: &Decision) -> bool {
    decision.phases.paced > Duration::ZERO
}

#[test]
fn over_the_power_budget_work_is_paced_until_the_excess_is_repaid() {
    let Some((bridge, script)) = scripted_gpu() else { return };
    bridge.set_targets(|targets| targets.watts = Some(100.0));
    assert!(budget(&bridge, "power_budget_watts").status.starts_with("cannot be measured"));
    assert_eq!(product(&bridge, Placement::Gpu).joules, None);

    script.show(500.0, 50.0);
    eventually(|| budget(&bridge, "power_budget_watts").status != "ok");
    let decision = product(&bridge, Placement::Gpu);
    assert!(
        decision.device == Device::Gpu && is_paced(&decision) && decision.joules > Some(0.0),
        "{decision:?}"
    );
    eventually(|| budget(&bridge, "power_budget_watts").status.starts_with("cannot be met"));
    let decision = product(&bridge, Placement::Auto);
    assert!(
        decision.device == Device::Cpu && decision.reason.contains("with pacing"),
        "{decision}"
    );

    script.show(1.0, 50.0);
    assert!(is_paced(&product(&bridge, Placement::Gpu)));
    eventually(|| budget(&bridge, "power_budget_watts").status == "ok");
    assert!(!is_paced(&product(&bridge, Placement::Gpu)));
}

#[test]
fn a_hot_gpu_loses_its_work_until_it_has_cooled_further() {
    let Some((bridge, script)) = scripted_gpu() else { return };
    bridge.set_targets(|targets| targets.headroom_celsius = Some(10.0));
    let devices = [20.0, 9.0, 11.0, 14.0, 11.0].map(|headroom| {
        script.show(100.0, headroom);
        product(&bridge, Placement::Auto).device
    });
    assert_eq!(devices, [Device::Gpu, Device::Cpu, Device::Cpu, Device::Gpu, Device::Gpu]);
    script.show(100.0, 9.0);
    assert!(is_paced(&product(&bridge, Placement::Gpu)));
    // On a busy machine, the throttle may have reached its slowest by now.
    let status = budget(&bridge, "thermal_headroom_c").status;
    assert!(status == "pacing" || status.starts_with("cannot be met"), "{status}");
}

#[test]
fn a_hot_cpu_is_paced_too() {
    let script = Arc::new(Script::default());
    let bridge =
        Bridge::new(BridgeOptions { cpu_sensor: Some(script.clone()), ..Default::default() });
    bridge.set_threads(1).unwrap();
    bridge.set_targets(|targets| targets.headroom_celsius = Some(10.0));
    let paced = [20.0, 5.0].map(|headroom| {
        script.show(50.0, headroom);
        is_paced(&product(&bridge, Placement::Cpu))
    });
    assert_eq!(paced, [false, true]);
}

#[test]
fn the_default_budget_follows_the_free_memory() {
    let Some((bridge, _)) = scripted_gpu() else { return };
    assert_eq!(budget(&bridge, "vram_budget").limit, Some(40e6));
}

#[test]
fn the_least_recently_used_operand_makes_room() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    bridge.set_vram_budget(Some(1 << 20));
    let operands: Vec<(Vec<f32>, Owner)> =
        (0..12).map(|n| (vec![n as f32; 1 << 15], Arc::new(()) as _)).collect();
    let is_uploaded = |n: usize| {
        let a = Matrix::new(&operands[n].0, 1 << 8, 1 << 7).unwrap().owned_by(Some(&operands[n].1));
        let op = Gemm::new(a, Matrix::new(&[1.0; 1 << 7], 1 << 7, 1).unwrap()).unwrap();
        let (sums, decision) = bridge.run(&op, Placement::Gpu).unwrap();
        assert_eq!((sums[255], decision.device), (128.0 * n as f32, Device::Gpu));
        decision.phases.bytes_uploaded > 1 << 16
    };
    assert!(is_uploaded(0) && (1..12).all(|n| is_uploaded(n) && !is_uploaded(0)));
    assert!(!is_uploaded(11) && is_uploaded(1));
    assert!(budget(&bridge, "vram_budget").peak <= Some(f64::from(1 << 20)));

    bridge.set_vram_budget(Some(1000));
    assert_eq!(budget(&bridge, "vram_budget").used, Some(0.0));
    let decision = product(&bridge, Placement::Gpu);
    assert!(
        decision.device == Device::Cpu && decision.reason.contains("vram_budget"),
        "{decision}"
    );
}

#[test]
fn a_graph_of_many_times_the_budget_streams_through() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    bridge.set_vram_budget(Some(300_000));
    let (nodes, width) = (5000u32, 64);
    let offsets: Vec<_> = (0..=nodes).map(|node| node * 20 + node.min(1) * 1000).collect();
    let columns: Vec<_> = (0..offsets[nodes as usize]).map(|entry| entry * 7 % nodes).collect();
    let csr = Csr::new(offsets, columns.clone(), Some(vec![2.0f64; columns.len()]), nodes as usize)
        .unwrap();
    let x: Vec<_> = (0..nodes as usize * width).map(|value| value as f64).collect();
    let op = Spmm::new(&csr, Matrix::new(&x, nodes as usize, width).unwrap(), Reduce::Sum).unwrap();
    let (sums, decision) = bridge.run(&op, Placement::Gpu).unwrap();
    assert_eq!(decision.device, Device::Gpu);
    assert!(*sums == *bridge.run(&op, Placement::Cpu).unwrap().0);
    assert!(budget(&bridge, "vram_budget").peak <= Some(300_000.0));
}

#[test]
fn a_cancelled_operation_stops_between_chunks_and_the_next_is_right() {
    let Some(bridge) =
        gpu_bridge(GpuOptions { max_binding_bytes: Some(1 << 12), ..Default::default() })
    else {
        return;
    };
    // Either device would need minutes for all of it.
    let (side, ones) = (1 << 12, vec![1.0f64; 1 << 26]);
    let op = Gemm::new(
        Matrix::new(&ones, side, 4 * side).unwrap(),
        Matrix::new(&ones, 4 * side, side).unwrap(),
    )
    .unwrap();
    bridge.set_threads(1).unwrap();
    for placement in [Placement::Cpu, Placement::Gpu] {
        let cancel = Cancel::default();
        std::thread::scope(|threads| {
            let running = threads.spawn(|| bridge.run_until(&op, placement, &cancel).map(drop));
            std::thread::sleep(Duration::from_millis(100));
            cancel.set();
            assert!(matches!(running.join().unwrap(), Err(Error::Cancelled)));
        });
        assert_eq!(product(&bridge, placement).device.to_string(), placement.to_string());
    }
    assert_eq!(bridge.take_warnings(), [""; 0]);
}

#[test]
fn a_large_upload_goes_in_bands_and_the_other_operand_once() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let (m, k, n) = (140_001, 61, 3);
    let [a, b] = [m * k, k * n].map(|len| Vec::from_iter((0..len).map(|at| (at % 23) as f32)));
    let op = Gemm::new(Matrix::new(&a, m, k).unwrap(), Matrix::new(&b, k, n).unwrap()).unwrap();
    let (product, decision) = bridge.run(&op, Placement::Gpu).unwrap();
    assert_eq!((decision.device, decision.phases.bytes_uploaded), (Device::Gpu, 4 * (m + n) * k));
    assert!(*product == *bridge.run(&op, Placement::Cpu).unwrap().0);
}
