//! What other cards and systems do: lose the device, drop work, end loops early, and mishandle NaN.

use std::time::Duration;

use compute_bridge::{Bfs, GpuOptions, Network, Sssp, Wcc};
use compute_bridge::{
    Bridge, BridgeOptions, Csr, Data, Device, Error, FlatIndex, Gemm, Matrix, Metric, Node, Op,
    Order, Part, Placement, Program, Reduce, Search, Selection, Spmm,
};

use crate::analytics::run;
use crate::faults::{Fault, FaultyDriver};
use crate::program_cases;
use crate::support::{Random, gpu_bridge};

fn product<'a>(a: &'a [f32], b: &'a [f32], depth: usize) -> Gemm<'a, f32> {
    let a = Matrix::new(a, a.len() / depth, depth).unwrap();
    Gemm::new(a, Matrix::new(b, depth, b.len() / depth).unwrap()).unwrap()
}

fn index<T: compute_bridge::Element>(values: Vec<T>, width: usize) -> FlatIndex<T> {
    let part = Part { rows: values.len() / width, values: Box::new(values), nulls: Vec::new() };
    FlatIndex::new(width, vec![part]).unwrap()
}

/// Drops each submission of `op` in turn, which must be an error. Gives their number.
fn submissions_of<O: Op>(bridge: &Bridge, driver: &FaultyDriver, op: &O) -> usize {
    let bits = || {
        let (values, decision) = bridge.run(op, Placement::Gpu)?;
        assert_eq!(decision.device, Device::Gpu);
        Ok::<_, Error>(bytemuck::cast_slice::<_, u8>(&values).to_vec())
    };
    let right = bits().unwrap();
    let is_spared = |&after: &usize| {
        driver.inject(Fault::DroppedSubmission { after });
        let outcome = bits();
        match &outcome {
            Ok(found) => assert!(*found == right, "submission {after} was missed"),
            Err(cause) => assert!(cause.to_string().contains("cut short"), "{cause}"),
        }
        outcome.is_ok()
    };
    let count = (0..).find(is_spared).unwrap();
    // Its turn has not come yet.
    assert!(bits().is_err());
    count
}

#[test]
fn every_call_survives_a_reset_of_the_driver() {
    let op = product(&[2.0, 3.0], &[4.0, 5.0], 2);
    let first_calls: [&dyn Fn(&Bridge); 3] = [
        &|bridge| bridge.set_vram_budget(Some(1 << 20)),
        &|bridge| assert!(matches!(bridge.run(&op, Placement::Gpu), Err(Error::Gpu(_)))),
        &|_| {},
    ];
    let Some((bridge, driver)) = FaultyDriver::open(BridgeOptions::default()) else { return };
    for (round, first_call) in first_calls.into_iter().enumerate() {
        driver.inject(Fault::DriverReset);
        first_call(&bridge);
        if round < 2 {
            let failure = bridge.run(&op, Placement::Gpu).unwrap_err().to_string();
            assert!(failure.contains("the device was lost"), "{failure}");
        }
        bridge.set_adapter(None).unwrap();
        let (values, decision) = bridge.run(&op, Placement::Gpu).unwrap();
        assert_eq!((&*values, decision.device), (&[23.0][..], Device::Gpu));
    }
}

#[test]
fn dropped_work_is_never_taken_for_an_answer() {
    let options = GpuOptions { checked_shaders: true, ..Default::default() };
    let Some((bridge, driver)) = FaultyDriver::open(options) else { return };
    // The kernel, which small uploads go with, and the download: the receipts add none.
    assert_eq!(submissions_of(&bridge, &driver, &product(&[2.0, 3.0], &[4.0, 5.0], 2)), 2);
    let path = Network::new(3, &[0, 1], &[1, 2], None).unwrap();
    assert!(submissions_of(&bridge, &driver, &Wcc(path.undirected())) > 2);

    // This upload has more steps than one copy of the receipts can vouch for.
    bridge.set_vram_budget(Some(64 << 10));
    let ones = vec![1.0; 50_000];
    for after in [1, 40] {
        driver.inject(Fault::DroppedSubmission { after });
        assert!(bridge.run(&product(&ones, &ones, ones.len()), Placement::Gpu).is_err());
    }
    assert_eq!(run(&(bridge, Device::Gpu), product(&ones, &ones, ones.len())), [50_000.0]);
}

#[test]
fn long_work_is_cut_into_submissions_and_keeps_its_bits() {
    let hurried = GpuOptions { longest_submission: Some(Duration::ZERO), ..Default::default() };
    let Some((whole, (cut, driver))) =
        gpu_bridge(BridgeOptions::default()).zip(FaultyDriver::open(hurried))
    else {
        return;
    };
    let [whole, cut] = [whole, cut].map(|bridge| (bridge, Device::Gpu));
    let values = Random(4).values::<f32>(200 * 8);
    let gemm = product(&values, &values, 8);
    assert_eq!(run(&cut, gemm), run(&whole, gemm));

    let csr = Csr::new([0, 3, 300], Vec::from_iter((0..300).map(|at| at % 4)), None, 4).unwrap();
    let spmm = Spmm::new(&csr, Matrix::new(&values, 4, 400).unwrap(), Reduce::Sum).unwrap();
    assert_eq!(run(&cut, spmm), run(&whole, spmm));

    let (items, query) = (index(values.clone(), 8), index(vec![1.0; 8], 8));
    let items = [Selection { index: &items, rows: None }];
    let search = Search::new(Metric::Cosine, Order::default(), 3, &query, &items).unwrap();
    let positions = |on| Vec::from_iter(search.neighbours(&run(on, search)).map(|it| it.position));
    assert_eq!(positions(&cut), positions(&whole));

    // Its 16 tiles go one by one.
    driver.inject(Fault::DroppedSubmission { after: 16 });
    assert!(cut.0.run(&gemm, Placement::Gpu).is_err());
}

#[test]
fn a_hub_loses_none_of_its_edges() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let (gpu, spokes) = ((bridge, Device::Gpu), 540_000);
    // Node 0 leads to every spoke, and every spoke to the last node, the last spoke most cheaply.
    let (nodes, last) = (spokes as usize + 2, spokes + 1);
    let sources = Vec::from_iter((1..=spokes).map(|_| 0).chain(1..=spokes));
    let targets = Vec::from_iter((1..=spokes).chain((1..=spokes).map(|_| last)));
    let weights = Vec::from_iter(sources.iter().map(|&from| f64::from(last - from)));
    let network = Network::new(nodes, &sources, &targets, Some(&weights)).unwrap();

    let levels = run(&gpu, Bfs::new(&network, &[0]).unwrap());
    assert!(levels[1..nodes - 1].iter().all(|&level| level == 1));
    assert_eq!(levels[nodes - 1], 2);
    let distances = run(&gpu, Sssp::new(&network, &[0]).unwrap());
    assert_eq!(distances[nodes - 2..], [f64::from(last), f64::from(last + 1)]);

    let star = Network::new(nodes, &sources[spokes as usize..], &targets[spokes as usize..], None);
    let components = run(&gpu, Wcc(&star.unwrap()));
    assert!(components[1..].iter().all(|&component| component == 1));
}

#[test]
fn a_deep_product_loses_none_of_its_terms() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let ones = vec![1.0; 70_000];
    let direct = Gemm::<f32>::KERNELS.iter().find(|kernel| kernel.name == "gemm_direct").unwrap();
    let mut sum = [0.0];
    bridge.run_kernel(&product(&ones, &ones, ones.len()), *direct, &mut sum).unwrap();
    assert_eq!(sum, [70_000.0]);
}

#[test]
fn vectors_too_long_for_an_emulations_loops_stay_off_it() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let device = if bridge.open_gpu().unwrap().is_software { Device::Cpu } else { Device::Gpu };
    let ones = vec![1.0f32; 600_001];
    let row = Matrix::new(&ones, 1, ones.len()).unwrap();
    let mut program = Program::default();
    let x = program.push(Node::Vectors(0));
    let product = program.push(Node::Distance(Metric::InnerProduct, [x, x]));
    let (products, decisions) = program_cases::run(
        &bridge,
        (&program, product),
        &[Data::Dense(row.into())],
        Placement::Gpu,
    );
    assert_eq!((products, decisions[0].device), (vec![600_001.0], device));
}

#[test]
fn a_device_that_loses_nan_gets_only_work_without_it() {
    let Some(bridge) =
        gpu_bridge(FaultyDriver::damaging(|value| if value.is_nan() { 0.0 } else { value }))
    else {
        return;
    };
    assert!(bridge.take_warnings()[0].contains("mishandles NaN"));
    let (values, decision) = bridge.run(&product(&[f32::NAN], &[1.0], 1), Placement::Gpu).unwrap();
    assert!(values[0].is_nan() && decision.reason.contains("mishandles NaN"), "{decision}");
    let edge = Network::new(2, &[0], &[1], None).unwrap();
    assert_eq!(run(&(bridge, Device::Gpu), Wcc(&edge)), [0, 0]);
}
