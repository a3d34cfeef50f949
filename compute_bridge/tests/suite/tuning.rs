//! The tuner, and its verdicts on shaders from outside.

use std::sync::Arc;

use compute_bridge::tuning::{Mismatch, Verdict, template};
use compute_bridge::{
    Boundary, Bridge, BridgeOptions, Csr, Device, Grid, Matrix, Owner, Placement, Reduce, Spmm,
    Stencil,
};

use crate::support::gpu_bridge;

/// The verdict on the template of `op`, with `old` replaced by `new`.
fn judged(bridge: &Bridge, op: &str, old: &str, new: &str) -> Verdict {
    let source = template(op).unwrap();
    assert!(source.contains(old), "{old}");
    bridge.judge(op, &source.replace(old, new), Placement::Gpu).unwrap()
}

fn first_wrong(verdict: Verdict) -> Mismatch {
    let Verdict::Wrong { first_wrong: Some(mismatch), .. } = verdict else { panic!("{verdict:?}") };
    mismatch
}

#[test]
fn the_templates_are_correct_and_are_timed_beside_the_built_in_kernel() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    for op in ["gemm", "spmm", "stencil"] {
        let verdict = judged(&bridge, op, "", "");
        let Verdict::Correct { timings, .. } = verdict else { panic!("{verdict:?}") };
        let mut kernels: Vec<_> = timings[0].timings.iter().map(|timing| timing.kernel).collect();
        kernels.sort_unstable();
        assert_eq!(kernels, ["candidate", timings[0].usual]);
    }
}

#[test]
fn a_shader_that_does_not_compile_gets_the_compilers_message() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let faults = [
        ("var sum = 0.0;", "var sum = zero;", "zero"),
        ("var sum = 0.0;", "var sum = 0u;", "sum"),
        ("TILE_ROWS", "ROWS", "TILE_ROWS"),
        ("@binding(3)", "@binding(9)", "binding"),
        ("fn main", "fn other", "main"),
        ("(SIDE, SIDE)", "(1024, 1024)", "orkgroup"),
    ];
    for (old, new, cause) in faults {
        let verdict = judged(&bridge, "gemm", old, new);
        assert!(
            matches!(&verdict, Verdict::DoesNotCompile { message } if message.contains(cause)),
            "{verdict:?}"
        );
    }
    assert!(matches!(judged(&bridge, "gemm", "", ""), Verdict::Correct { .. }));
}

#[test]
fn a_shader_that_is_wrong_only_at_the_edges_is_refused() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let whole_steps =
        judged(&bridge, "gemm", "start < sizes.k;", "start < max(1, sizes.k / SIDE * SIDE);");
    assert_eq!(first_wrong(whole_steps).shape, "[67, 37] · [37, 259]");

    // The right value is left over from the template's run, unless the output is poisoned.
    assert!(matches!(judged(&bridge, "gemm", "", ""), Verdict::Correct { .. }));
    let skipped = judged(
        &bridge,
        "gemm",
        "c[row * sizes.n + column] = sum;",
        "if row != 128 || column != 64 || sizes.m != 129 { c[row * sizes.n + column] = sum; }",
    );
    let Mismatch { row, column, found, .. } = first_wrong(skipped);
    assert!((row, column) == (128, 64) && found.is_nan());

    let no_empty_rows = judged(
        &bridge,
        "spmm",
        "if row < sizes.rows",
        "if offsets[row] < offsets[row + 1] && row < sizes.rows",
    );
    assert_eq!(first_wrong(no_empty_rows).row, 1);
}

#[test]
fn a_shader_that_rounds_through_f16_is_refused() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    for (op, value) in [("gemm", "a_tile[thread.y][depth]"), ("spmm", "weights[entry]")] {
        let verdict = judged(&bridge, op, value, &format!("quantizeToF16({value})"));
        let Mismatch { expected, found, tolerance, .. } = first_wrong(verdict);
        assert!((tolerance..1e-3).contains(&(found - expected).abs()));
    }
}

#[test]
fn the_winners_are_kept_and_a_later_process_uses_them() {
    let folder = tempfile::tempdir().unwrap();
    let options = BridgeOptions {
        cache_folder: Some(folder.path().into()),
        trusts_software: true,
        ..Default::default()
    };
    let Some(bridge) = gpu_bridge(options.clone()) else { return };
    let mut steps = Vec::new();
    let tuning =
        bridge.tune(Some("spmm"), Placement::Auto, |done, all| steps.push((done, all))).unwrap();
    assert!(tuning.refusals.is_empty(), "{:?}", tuning.refusals);
    assert!(steps.is_sorted() && steps.last().is_some_and(|(done, all)| done == all));
    let contest = &tuning.contests[0];
    assert!(
        contest.timings.len() > 4
            && contest.timings.iter().all(|timing| timing.ms >= 0.97 * contest.timings[0].ms)
    );
    drop(bridge);

    // Which kernel wins is up to the machine, so the file is made to name one that no rule would pick.
    let path = tuning.path.unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    let (heading, json) = text.split_once('\n').unwrap();
    let mut kept: serde_json::Value = serde_json::from_str(json).unwrap();
    assert_eq!(kept["winners"][0]["kernel"], contest.timings[0].kernel);
    kept["winners"][0]["kernel"] = "spmm_subgroup".into();
    let json = kept.to_string();
    let heading = &heading[..heading.len() - 8];
    std::fs::write(path, format!("{heading}{:08x}\n{json}", crc32fast::hash(json.as_bytes())))
        .unwrap();

    let rows: u32 = contest.shape[1..].split(',').next().unwrap().parse().unwrap();
    let offsets = Vec::from_iter((0..=rows).map(|row| row * 16));
    let csr = Csr::<f32>::new(offsets, vec![0; rows as usize * 16], None, 1).unwrap();
    let owner: Owner = Arc::new(());
    let op = Spmm::new(
        &csr,
        Matrix::new(&[1.0; 64], 1, 64).unwrap().owned_by(Some(&owner)),
        Reduce::Sum,
    )
    .unwrap();
    let (sums, decision) = gpu_bridge(options).unwrap().run(&op, Placement::Gpu).unwrap();
    assert_eq!((decision.device, decision.kernel), (Device::Gpu, "spmm_subgroup"));
    assert!(sums.iter().all(|&sum| sum == 16.0));
}

#[test]
fn what_cannot_be_tuned_is_named() {
    let refusal =
        |op, placement| Bridge::default().tune(op, placement, |_, _| {}).unwrap_err().to_string();
    assert!(refusal(Some("bfs"), Placement::Gpu).contains("gemm, spmm, topk"));
    assert!(refusal(None, Placement::Cpu).contains("only a GPU"));
    assert!(template("topk").unwrap_err().to_string().contains("gemm, spmm, stencil do"));
}

#[test]
fn a_kept_shader_runs_until_it_is_changed_or_removed() {
    let folder = tempfile::tempdir().unwrap();
    let open = || {
        gpu_bridge(BridgeOptions {
            cache_folder: Some(folder.path().into()),
            trusts_software: true,
            ..Default::default()
        })
    };
    let Some(bridge) = open() else { return };
    let Verdict::Correct { mut timings, .. } = judged(&bridge, "stencil", "", "") else { panic!() };
    // Which is faster is no matter for a test.
    timings
        .iter_mut()
        .for_each(|contest| contest.timings.sort_by_key(|it| it.kernel != "candidate"));
    bridge.keep("stencil", template("stencil").unwrap(), &timings).unwrap();
    drop(bridge);

    let kernel_used = |bridge: &Bridge| {
        let side: usize = if bridge.open_gpu().unwrap().is_software { 16 } else { 64 };
        let (ones, sizes) = (vec![1f32; side.pow(3)], [side; 3]);
        let op = Stencil::new(
            Grid::new(&ones, &sizes).unwrap(),
            Grid::new(&ones[..3], &[3]).unwrap(),
            4,
            Boundary::Wrap,
        );
        let (out, decision) = bridge.run(&op.unwrap(), Placement::Gpu).unwrap();
        assert!(decision.device == Device::Gpu && out.iter().all(|&it| it == 81.0));
        decision.kernel
    };
    assert_eq!(kernel_used(&open().unwrap()), "kept");

    let path = open().unwrap().kept()[0].path.clone().unwrap();
    std::fs::write(&path, template("stencil").unwrap().replace("sum +=", "sum -=")).unwrap();
    let bridge = open().unwrap();
    assert!(bridge.kept()[0].wins.is_none() && kernel_used(&bridge) != "kept");
    bridge.tune(Some("stencil"), Placement::Gpu, |_, _| {}).unwrap();
    assert!(bridge.kept()[0].wins == Some(Vec::new()) && kernel_used(&bridge) != "kept");
    assert!(bridge.forget("stencil").unwrap() && bridge.kept().is_empty() && !path.exists());
}
