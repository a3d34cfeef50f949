//! Results that stay on the device, and columns that are put together there.

use std::sync::Arc;

use compute_bridge::{
    Bridge, BridgeOptions, Cancel, Csr, Device, Link, Matrix, Owner, Placement, Reduce, Spmm,
};

use crate::faults::{Fault, FaultyDriver, preferring_gpu};
use crate::support::gpu_bridge;

/// Two layers over a ring of 300 nodes, in small whole numbers, so that every device is exact.
fn two_layers(
    bridge: &Bridge,
    reduce: Reduce,
    placement: Placement,
) -> (Vec<f32>, Vec<(Device, usize)>) {
    let offsets: Vec<_> = (0..=300).map(|node| 2 * node).collect();
    let ring = Csr::new(
        offsets,
        (0..600).map(|entry: u32| entry.div_ceil(2) % 300).collect::<Vec<_>>(),
        None,
        300,
    )
    .unwrap();
    let x: Vec<_> = (0..300 * 8).map(|value| (value % 13) as f32 - 6.0).collect();
    let weights: Vec<_> = (0..8 * 4).map(|value| (value % 5) as f32 - 2.0).collect();
    let links = [
        Link::Aggregate(&ring, reduce),
        Link::Multiply(Matrix::new(&weights, 8, 4).unwrap()),
        Link::Activate { bias: Some(&[1.0, -1.0, 2.0, 0.0]), relu: true },
        Link::Aggregate(&ring, Reduce::Sum),
    ];
    let (values, decisions) = bridge
        .run_chain(Matrix::new(&x, 300, 8).unwrap(), &links, placement, &Cancel::default())
        .unwrap();
    (
        values.to_vec(),
        decisions
            .iter()
            .map(|decision| (decision.device, decision.phases.bytes_downloaded))
            .collect(),
    )
}

#[test]
fn only_the_last_result_of_a_chain_comes_back() {
    let Some((bridge, driver)) = FaultyDriver::open(preferring_gpu()) else {
        return;
    };
    let on_gpu = |bytes: [usize; 4]| bytes.map(|bytes| (Device::Gpu, bytes)).to_vec();
    let [sums, means] =
        [Reduce::Sum, Reduce::Mean].map(|reduce| two_layers(&bridge, reduce, Placement::Cpu).0);
    assert!(sums.iter().any(|&value| value > 0.0));
    assert_eq!(
        two_layers(&bridge, Reduce::Sum, Placement::Gpu),
        (sums.clone(), on_gpu([0, 0, 0, 4800]))
    );
    assert_eq!(
        two_layers(&bridge, Reduce::Mean, Placement::Gpu),
        (means, on_gpu([9600, 0, 0, 4800]))
    );

    bridge.set_vram_budget(Some(40_000));
    assert_eq!(
        two_layers(&bridge, Reduce::Sum, Placement::Gpu),
        (sums.clone(), on_gpu([9600, 4800, 4800, 4800]))
    );
    driver.inject(Fault::DeviceLoss);
    assert_eq!(
        two_layers(&bridge, Reduce::Sum, Placement::Auto),
        (sums, vec![(Device::Cpu, 0); 4])
    );
}

#[test]
fn only_the_new_parts_of_a_column_are_uploaded() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let segments: Vec<(Vec<f32>, Owner)> =
        [1000, 10, 1].map(|rows| (vec![rows as f32; rows * 4], Arc::new(()) as _)).into();
    let uploads = [1, 2, 3].map(|count| {
        let part = |(values, owner)| {
            Matrix::new(Vec::as_slice(values), Vec::len(values) / 4, 4)
                .unwrap()
                .owned_by(Some(owner))
        };
        let parts: Vec<_> =
            segments[..count].iter().map(|(values, owner)| part((values, owner))).collect();
        let joined: Vec<_> =
            segments[..count].iter().flat_map(|(values, _)| values.clone()).collect();
        let (rows, owner) = (joined.len() / 4, Arc::new(()) as Owner);
        let ends = Csr::new([0, 2], [0, rows as u32 - 1], None, rows).unwrap();
        let x = Matrix::new(&joined, rows, 4).unwrap().owned_by(Some(&owner)).joined_from(&parts);
        let (sums, decision) =
            bridge.run(&Spmm::new(&ends, x, Reduce::Sum).unwrap(), Placement::Gpu).unwrap();
        assert_eq!((sums[0], decision.device), (1000.0 + segments[count - 1].0[0], Device::Gpu));
        decision.phases.bytes_uploaded
    });
    // The sparse matrix is new each time, and has 20 bytes.
    assert_eq!(uploads, [16_020, 180, 36]);
}
