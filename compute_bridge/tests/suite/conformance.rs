//! Every kernel of every operation, in both precisions, against a plain reference.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;

use compute_bridge::{
    Activation, Bridge, BridgeOptions, Device, Element, Error, Gemm, Op, Search, Spmm,
};
use num_traits::Float;

use crate::cases::{Expected, activation_cases, gemm_cases, spmm_cases};
use crate::searches::{SearchCase, found, search_cases};
use crate::support::{budget, gpu_bridge};

/// Runs the kernels of one device, and remembers which of them ran.
struct Table<'a> {
    bridge: &'a Bridge,
    device: Device,
    ran: BTreeSet<&'static str>,
}

impl<'a> Table<'a> {
    fn check<O: Op>(&mut self, op: &O, expected: &[Expected], case: impl Debug) {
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

    fn check_search<T: Element>(&mut self, case: SearchCase) {
        case.with::<T>(|op, expected| {
            self.judge(op, case, |out, label| assert_eq!(found(op, out), expected, "{label}"))
        });
    }

    fn judge<O: Op>(&mut self, op: &O, case: impl Debug, judge: impl Fn(&[O::Element], &str)) {
        for &kernel in O::KERNELS.iter().filter(|kernel| kernel.device() == self.device) {
            let label = format!("{} in {} on {case:?}", kernel.name, O::Element::DTYPE);
            let mut out = vec![O::Element::max_value(); op.output_len()];
            let decision = match self.bridge.run_kernel(op, kernel, &mut out) {
                Err(Error::Invalid(lack))
                    if ["workgroup memory", "no f64", "no matrix units"]
                        .iter()
                        .any(|what| lack.contains(what)) =>
                {
                    continue;
                }
                outcome => outcome.unwrap_or_else(|cause| panic!("{label}: {cause}")),
            };
            assert_eq!((decision.device, decision.kernel), (self.device, kernel.name));
            judge(&out, &label);
            let mut again = vec![O::Element::min_value(); op.output_len()];
            self.bridge.run_kernel(op, kernel, &mut again).unwrap();
            assert!(
                bytemuck::cast_slice::<_, u8>(&out) == bytemuck::cast_slice::<_, u8>(&again),
                "{label}: the bits vary"
            );
            self.ran.insert(kernel.name);
        }
    }

    fn assert_all_ran<O: Op>(&self) {
        for kernel in O::KERNELS.iter().filter(|kernel| kernel.device() == self.device) {
            if kernel.name.ends_with("matrix_units") && !has_matrix_units(self.bridge) {
                eprintln!("skipping {}: this adapter is not known to have them", kernel.name);
                continue;
            }
            assert!(self.ran.contains(kernel.name), "{} ran no case", kernel.name);
        }
    }

    fn run(bridge: &'a Bridge, device: Device, longest_row: usize) {
        let mut table = Self { bridge, device, ran: BTreeSet::new() };
        for case in gemm_cases() {
            case.with::<f32>(|op, expected| table.check(op, expected, case));
            case.with::<f64>(|op, expected| table.check(op, expected, case));
        }
        for case in spmm_cases().into_iter().filter(|case| case.longest_row() <= longest_row) {
            case.with::<f32>(|op, expected| table.check(op, expected, case));
            case.with::<f64>(|op, expected| table.check(op, expected, case));
        }
        activation_cases::<f32>(|op, expected| table.check(op, expected, op.shape()));
        activation_cases::<f64>(|op, expected| table.check(op, expected, op.shape()));
        for case in search_cases() {
            table.check_search::<f32>(case);
            table.check_search::<f64>(case);
        }
        table.assert_all_ran::<Search<'_, f32>>();
        table.assert_all_ran::<Activation<'_, f32>>();
        table.assert_all_ran::<Gemm<'_, f32>>();
        table.assert_all_ran::<Spmm<'_, f32>>();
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
    let options = BridgeOptions {
        max_binding_bytes: Some(4096),
        max_workgroups: Some(3),
        checked_shaders: true,
        ..Default::default()
    };
    let Some(bridge) = gpu_bridge(options) else { return };
    Table::run(&bridge, Device::Gpu, 4096 / size_of::<f64>());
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
