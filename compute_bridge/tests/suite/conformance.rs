//! Every kernel of every operation, in each of its types, against a plain reference.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Debug;
use std::path::Path;

use compute_bridge::{
    Bridge, BridgeOptions, Device, Dtype, Element, Error, GpuOptions, Op, Order, REGISTRY,
};

use crate::cases::{Expected, gemm_cases, gram_cases, spmm_cases};
use crate::decompositions::check_decompositions;
use crate::eliminations::check_eliminations;
use crate::endings::{check_endings, check_leaders};
use crate::graph_cases::{check_algorithms, check_products};
use crate::group_grams::check_group_grams;
use crate::matrix_programs::check_matrix_programs;
use crate::pair_sums::check_pair_sums;
use crate::program_cases::check_random_program;
use crate::random_matrices::check_random_products;
use crate::searches::{SearchCase, check_probing, found, search_cases};
use crate::stencils::check_stencils;
use crate::structure_cases::check_structure;
use crate::support::{budget, gpu_bridge};

/// Runs the kernels of one device, and remembers which of them ran.
pub struct Table<'a> {
    bridge: &'a Bridge,
    device: Device,
    ran: HashSet<(&'static str, Dtype)>,
    /// Whether its buffers were made tiny, which rules out a kernel that cannot split its work.
    pub is_cramped: bool,
    /// The kernels that do not fit those buffers, or in f64 the adapter's workgroup memory.
    too_large: HashSet<(&'static str, Dtype)>,
}

impl<'a> Table<'a> {
    pub fn check<O: Op<Output: Element>>(
        &mut self,
        op: &O,
        expected: &[Expected],
        case: impl Debug,
    ) {
        assert_eq!(op.output_len(), expected.len());
        self.judge(op, case, |out, label| {
            for (position, (actual, expected)) in out.iter().zip(expected).enumerate() {
                assert!(
                    expected.admits(actual.widened()),
                    "{label}: value {position} is {actual:?}, not {expected:?}"
                );
            }
        });
    }

    pub fn is_gpu(&self) -> bool {
        self.device == Device::Gpu
    }

    pub fn check_exactly<O: Op>(&mut self, op: &O, expected: &[O::Output], case: impl Debug) {
        self.judge(op, case, |out, label| assert!(out == expected, "{label}"));
    }

    fn check_search<T: Element>(&mut self, case: SearchCase) {
        case.with::<T>(|op, expected| {
            self.judge(op, case, |out, label| assert_eq!(found(op, out), expected, "{label}"))
        });
    }

    pub fn judge<O: Op>(&mut self, op: &O, case: impl Debug, judge: impl Fn(&[O::Output], &str)) {
        // A value that a kernel fails to write stays huge, with either sign.
        let filled = |byte| {
            let mut values = vec![bytemuck::Zeroable::zeroed(); op.output_len()];
            bytemuck::cast_slice_mut::<O::Output, u8>(&mut values).fill(byte);
            values
        };
        for &kernel in O::KERNELS.iter().filter(|kernel| kernel.device() == self.device) {
            let label = format!("{} in {} on {case:?}", kernel.name, O::DTYPE);
            let mut out = filled(0x7e);
            let decision = match self.bridge.run_kernel(op, kernel, &mut out) {
                Err(Error::Invalid(lack)) if self.is_cramped && lack.contains("GPU's buffers") => {
                    self.too_large.insert((kernel.name, O::DTYPE));
                    continue;
                }
                Err(Error::Invalid(lack))
                    if ["workgroup memory", "no f64", "no matrix units"]
                        .iter()
                        .any(|what| lack.contains(what)) =>
                {
                    if lack.contains("workgroup memory") && O::DTYPE == Dtype::F64 {
                        self.too_large.insert((kernel.name, O::DTYPE));
                    }
                    continue;
                }
                outcome => outcome.unwrap_or_else(|cause| panic!("{label}: {cause}")),
            };
            assert_eq!((decision.device, decision.kernel), (self.device, kernel.name));
            judge(&out, &label);
            let mut again = filled(0xfe);
            self.bridge.run_kernel(op, kernel, &mut again).unwrap();
            assert!(
                bytemuck::cast_slice::<_, u8>(&out) == bytemuck::cast_slice::<_, u8>(&again),
                "{label}: the bits vary"
            );
            self.ran.insert((kernel.name, O::DTYPE));
        }
    }

    /// Fails for any kernel of any registered operation that no case has reached in one of its types.
    fn assert_all_ran(&self) {
        let lacks_f64 = self.device == Device::Gpu && !self.bridge.open_gpu().unwrap().has_f64;
        for op in REGISTRY {
            let dtypes = op.dtypes.iter().filter(|&&dtype| !(lacks_f64 && dtype == Dtype::F64));
            for (kernel, &dtype) in
                dtypes.flat_map(|it| op.kernels(self.device).into_iter().zip(std::iter::repeat(it)))
            {
                if kernel.ends_with("matrix_units")
                    && !(dtype == Dtype::F32 && has_matrix_units(self.bridge))
                {
                    eprintln!(
                        "skipping {kernel} in {dtype}: this adapter is not known to have them"
                    );
                    continue;
                }
                let is_excused = self.too_large.contains(&(kernel, dtype));
                assert!(
                    is_excused || self.ran.contains(&(kernel, dtype)),
                    "{kernel} ran no case in {dtype}"
                );
            }
        }
    }

    fn new(bridge: &'a Bridge, device: Device, is_cramped: bool) -> Self {
        Self { bridge, device, is_cramped, ran: HashSet::new(), too_large: HashSet::new() }
    }

    fn run(bridge: &'a Bridge, device: Device, longest_row: usize) {
        let mut table = Self::new(bridge, device, longest_row < usize::MAX);
        for case in gemm_cases() {
            case.with::<f32>(|op, expected| table.check(op, expected, case));
            case.with::<f64>(|op, expected| table.check(op, expected, case));
        }
        for case in gram_cases() {
            case.with::<f32>(|op, expected| table.check(op, expected, case));
            case.with::<f64>(|op, expected| table.check(op, expected, case));
        }
        for case in spmm_cases().into_iter().filter(|case| case.longest_row() <= longest_row) {
            case.with::<f32>(|op, expected| table.check(op, expected, case));
            case.with::<f64>(|op, expected| table.check(op, expected, case));
        }
        let seeds = if table.is_cramped { 20 } else { 40 };
        for decision in (1..=seeds).flat_map(|seed| check_random_program(bridge, device, seed)) {
            table.ran.insert((decision.kernel, decision.dtype));
        }
        let sizes: &[_] = if table.is_cramped { &[[300, 4]] } else { &[[1100, 19], [40, 2]] };
        for &size in sizes {
            let decisions = [check_matrix_programs::<f32>, check_matrix_programs::<f64>]
                .map(|check| check(bridge, device, size))
                .concat();
            assert!(decisions.iter().any(|it| it.shape.starts_with("solve(")));
            table.ran.extend(decisions.iter().map(|it| (it.kernel, it.dtype)));
        }
        for case in search_cases() {
            table.check_search::<f32>(case);
            table.check_search::<f64>(case);
        }
        // They are few, because a software adapter is slow to compile their shaders.
        let numbers: &[_] = if table.is_cramped { &[1] } else { &[0, 1, 2, 3] };
        numbers.iter().for_each(|&number| check_endings::<f32>(&mut table, number));
        for order in [Order::default(), Order { descending: true, ..Order::default() }] {
            numbers.iter().for_each(|&number| check_leaders::<f32>(&mut table, number, order));
        }
        if !table.is_cramped {
            check_endings::<f64>(&mut table, 4);
            check_leaders::<f64>(&mut table, 4, Order::default());
        }
        check_probing(&mut table);
        check_eliminations(&mut table);
        check_decompositions(&mut table);
        check_group_grams::<f32>(&mut table);
        check_group_grams::<f64>(&mut table);
        check_pair_sums(&mut table);
        check_random_products::<f32>(&mut table);
        check_random_products::<f64>(&mut table);
        check_stencils::<f32>(&mut table);
        check_stencils::<f64>(&mut table);
        let nodes = if table.is_cramped { 60 } else { 3000 };
        check_algorithms(&mut table, nodes);
        check_structure(&mut table);
        check_products::<f32>(&mut table);
        check_products::<f64>(&mut table);
        table.assert_all_ran();
    }
}

fn has_matrix_units(bridge: &Bridge) -> bool {
    let name = bridge.open_gpu().unwrap().name;
    ["RTX", "A100", "H100", "H200"].iter().any(|model| name.contains(model))
}

#[test]
fn cpu_kernels_conform() {
    for threads in [1, 5] {
        let bridge = Bridge::default();
        bridge.set_threads(threads).unwrap();
        Table::run(&bridge, Device::Cpu, usize::MAX);
    }
}

#[test]
fn gpu_kernels_conform() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    eprintln!("on {:?}", bridge.open_gpu().unwrap());
    Table::run(&bridge, Device::Gpu, usize::MAX);
}

#[test]
fn gpu_kernels_conform_with_runtime_checks_and_tiny_limits() {
    let options = GpuOptions {
        max_binding_bytes: Some(4096),
        max_workgroups: Some(3),
        checked_shaders: true,
        ..Default::default()
    };
    let Some(bridge) = gpu_bridge(options) else { return };
    Table::run(&bridge, Device::Gpu, 4096 / size_of::<f64>());
}

#[test]
fn leaders_conform_over_several_blocks_and_several_dispatches() {
    for max_binding_bytes in [None, Some(4096)] {
        let options =
            GpuOptions { max_binding_bytes, max_workgroups: Some(3), ..Default::default() };
        let Some(bridge) = gpu_bridge(options) else { return };
        let mut table = Table::new(&bridge, Device::Gpu, max_binding_bytes.is_some());
        check_leaders::<f32>(&mut table, 0, Order::default());
        assert!(table.ran.contains(&("topk_narrow_tiles", Dtype::F32)));
    }
}

/// Blocks are then a few KiB, and f64 must still be right to its last bits.
#[test]
fn gpu_kernels_conform_under_the_tightest_budgets() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    bridge.set_vram_budget(Some(80_000));
    bridge
        .set_targets(|targets| (targets.watts, targets.headroom_celsius) = (Some(1.0), Some(99.0)));
    Table::run(&bridge, Device::Gpu, 4096 / size_of::<f64>());
    assert!(budget(&bridge, "vram_budget").peak <= Some(80_000.0));
}

#[test]
fn every_wgsl_file_belongs_to_an_operation() {
    fn collect(folder: &Path, sources: &mut BTreeSet<String>) {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                collect(&path, sources);
            } else if path.extension().is_some_and(|extension| extension == "wgsl") {
                sources.insert(std::fs::read_to_string(path).unwrap());
            }
        }
    }
    let mut on_disk = BTreeSet::new();
    collect(Path::new("src"), &mut on_disk);
    assert!(on_disk == compute_bridge::shaders().into_iter().map(String::from).collect());
}
