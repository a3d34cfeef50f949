//! Where work runs, what is copied, and what happens when something fails.

use std::sync::Arc;

use compute_bridge::{
    Bridge, BridgeOptions, Csr, Device, Error, Gemm, GpuOptions, Matrix, Owner, Placement, Reduce,
    Spmm,
};
use rayon::prelude::*;

use crate::faults::{Fault, FaultyDriver, preferring_gpu};
use crate::support::{Random, gpu_bridge};

fn twenty_three() -> Gemm<'static, f32> {
    Gemm::new(Matrix::new(&[2.0, 3.0], 1, 2).unwrap(), Matrix::new(&[4.0, 5.0], 2, 1).unwrap())
        .unwrap()
}

#[test]
fn small_work_stays_on_the_cpu() {
    let bridge = Bridge::default();
    let (product, decision) = bridge.run(&twenty_three(), Placement::Auto).unwrap();
    assert_eq!((&*product, decision.device), (&[23.0][..], Device::Cpu));
    assert!(decision.reason.contains("too small"), "{decision}");
    let (_, second) = bridge.run(&twenty_three(), Placement::Auto).unwrap();
    assert!(decision.predicted.is_none() && second.predicted.is_some());
    assert_eq!(bridge.decisions().iter().map(|decision| decision.id).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_lost_device_falls_back_on_auto_and_fails_on_gpu() {
    let Some((bridge, driver)) = FaultyDriver::open(preferring_gpu()) else {
        return;
    };
    assert_eq!(bridge.run(&twenty_three(), Placement::Auto).unwrap().1.device, Device::Gpu);
    driver.inject(Fault::DeviceLoss);
    for _ in 0..2 {
        let (product, decision) = bridge.run(&twenty_three(), Placement::Auto).unwrap();
        assert_eq!((&*product, decision.device), (&[23.0][..], Device::Cpu));
        assert!(decision.reason.contains("lost"), "{decision}");
    }
    assert!(matches!(bridge.run(&twenty_three(), Placement::Gpu), Err(Error::Gpu(_))));
    assert!(matches!(&bridge.take_warnings()[..], [warning] if warning.contains("lost")));
    assert_eq!(bridge.take_warnings(), [""; 0]);

    bridge.set_adapter(None).unwrap();
    assert_eq!(bridge.run(&twenty_three(), Placement::Auto).unwrap().1.device, Device::Gpu);
}

#[test]
fn running_out_of_memory_falls_back_on_auto_and_leaves_the_gpu_usable() {
    let Some((bridge, driver)) = FaultyDriver::open(preferring_gpu()) else {
        return;
    };
    driver.inject(Fault::OutOfMemory);
    let (product, decision) = bridge.run(&twenty_three(), Placement::Auto).unwrap();
    assert_eq!((&*product, decision.device), (&[23.0][..], Device::Cpu));
    assert!(
        decision.reason.contains("Out of Memory")
            && bridge.take_warnings()[0].contains("Out of Memory")
    );
    driver.inject(Fault::OutOfMemory);
    assert!(matches!(bridge.run(&twenty_three(), Placement::Gpu), Err(Error::Gpu(_))));
    let (product, decision) = bridge.run(&twenty_three(), Placement::Gpu).unwrap();
    assert_eq!((&*product, decision.device), (&[23.0][..], Device::Gpu));
}

#[test]
fn a_driver_that_fails_the_known_answer_is_never_used() {
    let Some(_) = gpu_bridge(BridgeOptions::default()) else { return };
    let bridge = Bridge::new(FaultyDriver::damaging(|value| value + 1.0));
    let (product, decision) = bridge.run(&twenty_three(), Placement::Auto).unwrap();
    assert_eq!((&*product, decision.device), (&[23.0][..], Device::Cpu));
    assert!(
        decision.reason.contains("wrong answer")
            && bridge.take_warnings()[0].contains("wrong answer")
    );
    assert!(matches!(bridge.run(&twenty_three(), Placement::Gpu), Err(Error::NoGpu(_))));
}

#[test]
fn an_adapter_can_be_named() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let name = bridge.devices().pop().unwrap().adapter.name;
    assert!(bridge.set_adapter(Some("no such card")).unwrap_err().to_string().contains(&name));
    bridge.set_adapter(Some(&name.to_uppercase())).unwrap();
    assert_eq!(bridge.open_gpu().unwrap().name, name);
    assert!(bridge.devices().pop().unwrap().is_open);
}

#[test]
fn an_owned_operand_is_uploaded_once_for_each_owner() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let run = |a: &[f32], owner: &Owner| {
        let a = Matrix::new(a, 8, 8).unwrap().owned_by(Some(owner));
        let op = Gemm::new(a, Matrix::new(&[1.0; 8], 8, 1).unwrap()).unwrap();
        let (product, decision) = bridge.run(&op, Placement::Gpu).unwrap();
        assert_eq!(decision.device, Device::Gpu);
        (product[0], decision.phases.bytes_uploaded)
    };
    let mut values = [1.0; 64];
    let mut owner = Arc::new(()) as Owner;
    assert_eq!(run(&values, &owner), (8.0, 256 + 32));
    assert_eq!(run(&values, &owner), (8.0, 32));
    (values, owner) = ([2.0; 64], Arc::new(()));
    assert_eq!(run(&values, &owner), (16.0, 256 + 32));
}

#[test]
fn copies_longer_than_all_staging_buffers_arrive_whole() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let (rows, width) = (3, 4_500_004);
    let x: Vec<f32> = (0..rows * width).map(|value| value as f32).collect();
    let identity = Csr::new([0, 1, 2, 3], [0, 1, 2], None, rows).unwrap();
    let op = Spmm::new(&identity, Matrix::new(&x, rows, width).unwrap(), Reduce::Sum).unwrap();
    let (copy, decision) = bridge.run(&op, Placement::Gpu).unwrap();
    assert_eq!(decision.device, Device::Gpu);
    assert!(*copy == *x);
}

#[test]
fn callers_on_their_own_rayon_pool_share_the_gpu() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let a = Random(1).values::<f32>(100_000);
    (0..8).into_par_iter().for_each(|factor| {
        let b = [factor as f32];
        let op = Gemm::new(Matrix::new(&a, a.len(), 1).unwrap(), Matrix::new(&b, 1, 1).unwrap())
            .unwrap();
        let (product, decision) = bridge.run(&op, Placement::Gpu).unwrap();
        assert_eq!(decision.device, Device::Gpu);
        assert!(product.iter().zip(&a).all(|(product, a)| *product == a * b[0]));
    });
}

#[test]
fn a_mean_that_is_a_whole_number_is_exact_on_the_gpu() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let offsets: Vec<u32> = (0..=200).map(|row| row * (row + 1) / 2).collect();
    let csr = Csr::new(offsets, vec![0; 200 * 201 / 2], None, 1).unwrap();
    let op = Spmm::new(&csr, Matrix::new(&[1.0f32, 3.0], 1, 2).unwrap(), Reduce::Mean).unwrap();
    let (means, decision) = bridge.run(&op, Placement::Gpu).unwrap();
    assert_eq!((&*means, decision.device), (&[1.0, 3.0].repeat(200)[..], Device::Gpu));
}

#[test]
fn work_that_the_gpu_cannot_take_runs_on_the_cpu_and_says_why() {
    let Some(bridge) = gpu_bridge(GpuOptions { max_binding_bytes: Some(64), ..Default::default() })
    else {
        return;
    };
    let csr = Csr::new([0, 20], [0; 20], None, 1).unwrap();
    let op = Spmm::new(&csr, Matrix::new(&[1.0f32], 1, 1).unwrap(), Reduce::Sum).unwrap();
    let (sums, decision) = bridge.run(&op, Placement::Gpu).unwrap();
    assert_eq!((&*sums, decision.device), (&[20.0][..], Device::Cpu));
    assert!(decision.reason.contains("largest buffer"), "{decision}");

    let no_depth =
        Gemm::new(Matrix::<f32>::new(&[], 2, 0).unwrap(), Matrix::new(&[], 0, 2).unwrap()).unwrap();
    assert_eq!(*bridge.run(&no_depth, Placement::Gpu).unwrap().0, [0.0; 4]);
}

#[test]
fn invalid_operands_are_refused_with_their_cause() {
    let matrix = |count, rows, columns| Matrix::batch(&[0.0f32; 12], count, rows, columns);
    let csr = |offsets: &[u32], columns: &[u32], weights| {
        Csr::<f32>::new(offsets, columns, weights, 3).map(drop)
    };
    let empty = |rows, columns| Matrix::<f32>::new(&[], rows, columns).unwrap();
    for (outcome, cause) in [
        (matrix(1, 5, 2).map(drop), "12 values do not fill"),
        (matrix(usize::MAX, 2, 2).map(drop), "do not fill"),
        (
            Gemm::new(matrix(1, 3, 4).unwrap(), matrix(1, 3, 4).unwrap()).map(drop),
            "[3, 4] and [3, 4]",
        ),
        (
            Gemm::new(matrix(3, 2, 2).unwrap(), matrix(2, 2, 3).unwrap()).map(drop),
            "3 matrices with 2",
        ),
        (Gemm::new(empty(usize::MAX, 0), empty(0, 2)).map(drop), "too large"),
        (csr(&[], &[], None), "offsets"),
        (csr(&[0, 2, 1], &[0], None), "offsets"),
        (csr(&[0, 1], &[3], None), "column 3"),
        (csr(&[0, 1], &[2], Some(vec![])), "0 weights"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
