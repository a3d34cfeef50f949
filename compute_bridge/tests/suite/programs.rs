//! Programs: what is fused, what stays on the device, and the last digits of each function.

use std::sync::Arc;

use compute_bridge::{
    Bridge, BridgeOptions, Cancel, Csr, Data, Device, Element, Error, Function, Matrix, Metric,
    Node, Owner, Placement, Program, Reduce, RowFunction, RowIndex, Segment, Spmm, Value,
    interpret,
};

use crate::faults::{Fault, FaultyDriver, preferring_gpu};
use crate::program_cases::{assert_close, run};
use crate::support::{Random, gpu_bridge};

fn dense<T: Element>(values: &[T], columns: usize) -> Data<'_> {
    Data::Dense(Matrix::new(values, values.len() / columns, columns).unwrap().into())
}

/// Two layers over a ring of 300 nodes, in small whole numbers, so that every device is exact.
fn two_layers(
    bridge: &Bridge,
    reduce: Reduce,
    placement: Placement,
) -> (Vec<f64>, Vec<(Device, usize)>) {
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
    let data = [
        dense(&x, 8),
        dense(&weights, 4),
        dense(&[1.0f32, -1.0, 2.0, 0.0], 4),
        Data::SparseF32(&ring),
    ];
    let mut program = Program::default();
    let [x, weights, bias] = [0, 1, 2].map(|number| program.push(Node::Vectors(number)));
    let x = program.push(Node::Reduce(reduce, x, 3));
    let x = program.push(Node::Product([x, weights], false));
    let x = program.push(Node::Apply(Function::Add, [x, bias]));
    let x = program.push(Node::Apply(Function::Relu, [x, x]));
    let x = program.push(Node::Reduce(Reduce::Sum, x, 3));
    let (values, decisions) = run(bridge, (&program, x), &data, placement);
    (
        values,
        decisions
            .iter()
            .map(|decision| (decision.device, decision.phases.bytes_downloaded))
            .collect(),
    )
}

#[test]
fn only_the_last_result_of_a_program_comes_back() {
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
    assert_eq!(two_layers(&bridge, Reduce::Mean, Placement::Gpu), (means, on_gpu([0, 0, 0, 4800])));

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
        let segments_so_far = segments[..count].iter().zip([0, 1000, 1010]);
        let parts = Vec::from_iter(segments_so_far.map(|((values, owner), first_row)| Segment {
            first_row,
            values,
            owner: Some(owner),
        }));
        let (rows, owner) =
            (parts.iter().map(|it| it.values.len() / 4).sum::<usize>(), Arc::new(()) as Owner);
        let ends = Csr::new([0, 2], [0, rows as u32 - 1], None, rows).unwrap();
        let x = Matrix::stacked(&parts, 4).unwrap();
        let x = if count > 1 { x.owned_by(Some(&owner)) } else { x };
        let (sums, decision) =
            bridge.run(&Spmm::new(&ends, x, Reduce::Sum).unwrap(), Placement::Gpu).unwrap();
        assert_eq!((sums[0], decision.device), (1000.0 + segments[count - 1].0[0], Device::Gpu));
        decision.phases.bytes_uploaded
    });
    // The sparse matrix is new each time, and has 24 bytes.
    assert_eq!(uploads, [16_024, 184, 40]);
}

#[test]
fn a_product_of_repeated_rows_comes_before_their_gather_and_the_rest_is_one_stage() {
    let (x, ends) = (
        [1.0f32, 2.0, 3.0, 4.0],
        [[0, 1, 1], [1, 1, 0]].map(|rows| RowIndex::new(rows.into(), 2).unwrap()),
    );
    let data = [dense(&x, 2), Data::Index(&ends[0]), Data::Index(&ends[1])];
    let mut program = Program::default();
    let x = program.push(Node::Vectors(0));
    let [from, to] = [1, 2].map(|end| program.push(Node::Gather(x, end)));
    let from = program.push(Node::Product([from, x], false));
    let to = program.push(Node::Apply(Function::Negate, [to, to]));
    let score = program.push(Node::Distance(Metric::InnerProduct, [from, to]));
    let (scores, decisions) = run(&Bridge::default(), (&program, score), &data, Placement::Cpu);
    assert_eq!(scores, [-61.0, -133.0, -59.0]);
    let stages = Vec::from_iter(decisions.iter().map(|decision| &decision.shape[..]));
    assert_eq!(stages, ["[2, 2] · [2, 2]", "inner product(3 of [2, 2], -(3 of [2, 2]))"]);
}

#[test]
fn a_program_that_does_not_fit_its_data_is_refused() {
    let (x, index) = ([0.0f32; 6], RowIndex::new(vec![4], 5).unwrap());
    let data = [dense(&x, 2), dense(&x, 3), dense(&[0.0f64; 6], 2), Data::Index(&index)];
    let mut start = Program::default();
    let [narrow, wide, double] = [0, 1, 2].map(|number| start.push(Node::Vectors(number)));
    for node in [
        Node::Apply(Function::Add, [narrow, wide]),
        Node::Apply(Function::Add, [narrow, double]),
        Node::Product([narrow, narrow], false),
        Node::Slice(narrow, 1..3),
        Node::Gather(narrow, 3),
        Node::Reduce(Reduce::Sum, narrow, 3),
        Node::Scalars(0),
        Node::Vectors(4),
    ] {
        let mut program = start.clone();
        let output = [program.push(node)];
        let outcome = Bridge::default().run_program(
            (&program, &output),
            &data,
            Placement::Cpu,
            &Cancel::default(),
        );
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{program:?}");
    }
}

/// Runs `program` on both devices, and compares it with the interpreter.
fn check(bridge: &Bridge, program: (&Program, Value), data: &[Data<'_>], tolerance: f64) {
    let expected = interpret(program.0, data, program.1).unwrap().concat();
    for (placement, device) in [(Placement::Cpu, Device::Cpu), (Placement::Gpu, Device::Gpu)] {
        let (found, decisions) = run(bridge, program, data, placement);
        assert!(decisions.iter().all(|decision| decision.device == device), "{decisions:#?}");
        assert_close(&found, &expected, tolerance, (device, program));
    }
}

#[test]
fn every_function_gives_the_same_f32_on_each_device() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let awkward =
        [0.0, 0.49999997, 0.5, 1.0, 2.0, 2.5, 3.0, 7.0, 21.0, 1e-3, 1e10, f32::INFINITY, f32::NAN];
    let awkward = Vec::from_iter(awkward.into_iter().flat_map(|x| [x, -x]));
    let mut pairs =
        Vec::from_iter(awkward.iter().flat_map(|&a| awkward.iter().map(move |&b| [a, b])));
    pairs
        .extend(Random(7).values::<f32>(4000).chunks(2).map(|pair| [9.0 * pair[0], 4.0 * pair[1]]));
    for &function in Function::ALL {
        // A GPU flushes subnormal values to zero.
        let (a, b): (Vec<_>, Vec<_>) = pairs
            .iter()
            .map(|&[a, b]| (a, b))
            .filter(|&(a, b)| !function.at(a, b).is_subnormal())
            .unzip();
        let mut program = Program::default();
        let operands =
            [0, function.parameters().len() - 1].map(|number| program.push(Node::Scalars(number)));
        let result = program.push(Node::Apply(function, operands));
        check(&bridge, (&program, result), &[dense(&a, 1), dense(&b, 1)], 0.0);
    }
}

#[test]
fn reductions_keep_nan_and_the_range_of_f64() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let starts = [
        [1e200, 1e200],
        [1e200, -1e200],
        [3e-200, 4e-200],
        [0.0, 0.0],
        [1.0, f64::NAN],
        [f64::INFINITY, 1.0],
        [2.0, 2.0],
    ];
    let row = |[a, b]: [f64; 2]| [0.0, a, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, b];
    let a = Vec::from_iter(starts.iter().flat_map(|&it| [row(it); 7]).flatten());
    let b = starts.map(row).as_flattened().repeat(7);
    let single = [&a, &b].map(|values| Vec::from_iter(values.iter().map(|&it| it as f32)));
    let mut program = Program::default();
    let [x, y] = [0, 1].map(|number| program.push(Node::Vectors(number)));
    let distances = [Metric::L1, Metric::L2, Metric::Cosine, Metric::InnerProduct]
        .map(|it| Node::Distance(it, [x, y]));
    for node in
        RowFunction::ALL[..7].iter().map(|&function| Node::Row(function, x)).chain(distances)
    {
        let result = program.push(node);
        check(&bridge, (&program, result), &[dense(&single[0], 10), dense(&single[1], 10)], 1e-14);
        check(&bridge, (&program, result), &[dense(&a, 10), dense(&b, 10)], 1e-14);
    }
}
