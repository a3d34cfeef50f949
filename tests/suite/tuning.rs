//! `gemmdb tune`. What the tuner refuses, and why, is tested with the bridge.

use std::process::Command;

use gemmdb::Database;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{command, failure_of, has_gpu, stdout_of};

fn tune(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut tune = command();
    tune.current_dir(folder).env("XDG_CACHE_HOME", folder.path());
    tune.args(["tune", "--device", "gpu"]).args(arguments);
    tune
}

#[test]
fn a_candidate_gets_one_verdict_and_its_exit_status() {
    let folder = tempfile::tempdir().unwrap();
    if !has_gpu(Database::in_memory().unwrap().open_gpu()) {
        return;
    }
    let template = stdout_of(&mut tune(&folder, &["gemm", "--template"]));
    let idle = template[..template.find("@compute").unwrap()].to_owned()
        + "@compute @workgroup_size(1) fn main() {}";
    for (source, verdict, status, detail) in [
        (&*template, "correct", 0, "/timings/0/timings/1/ms"),
        ("fn main( {", "does_not_compile", 1, "/message"),
        (&*idle, "wrong", 1, "/first_wrong/expected"),
    ] {
        std::fs::write(folder.path().join("mine.wgsl"), source).unwrap();
        let output =
            tune(&folder, &["gemm", "--candidate", "mine.wgsl", "--json"]).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            (report["verdict"].as_str(), output.status.code()),
            (Some(verdict), Some(status))
        );
        assert!(report.pointer(detail).is_some_and(|value| !value.is_null()), "{report}");
    }
}

#[test]
fn the_report_is_a_table_and_a_plot() {
    let folder = tempfile::tempdir().unwrap();
    if !has_gpu(Database::in_memory().unwrap().open_gpu()) {
        return;
    }
    let table = stdout_of(&mut tune(&folder, &["spmm", "--svg", "roofline.svg"]));
    let timings =
        table.lines().filter(|line| line.contains("| spmm_") && line.contains('%')).count();
    let plot = std::fs::read_to_string(folder.path().join("roofline.svg")).unwrap();
    assert!(timings > 0 && !table.contains("wrong"), "{table}");
    assert_eq!((plot.matches("<title>").count(), plot.contains("NaN")), (timings, false));
}

#[test]
fn what_cannot_be_tuned_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        (&["fft"][..], "those are gemm, spmm, topk, stencil"),
        (&["topk", "--template"], "takes no outside shaders"),
        (&["topk", "--generator", "true"], "takes no outside shaders"),
        (&["gemm", "--candidate", "absent.wgsl"], "cannot read absent.wgsl"),
    ] {
        let (_, message) = failure_of(&mut tune(&folder, arguments));
        assert!(message.contains(cause), "{message}");
    }
}

/// A script, not a language model. It fails in each way once, and then mends its shader as the verdicts say.
const GENERATOR: &str = r#"
prompt=$(cat)
shader() { printf '%s\n' "$prompt" | sed -n "/^# $1/,/^\`\`\`\$/p" | sed '1,2d;$d'; }
case "${prompt##*# Last verdict}" in
*'not finish'*) exit 3 ;;
*'status: 3'*) echo 'I would use shared memory.' ;;
*'no shader'*) shader Best | sed 's/var sum = 0.0/var sum = zero/; s/sum +=/sum -=/' ;;
*'does not compile'*zero*) shader 'Last shader' | sed 's/= zero/= 0.0/' ;;
*wrong:*) echo 'Mended:'; echo '```wgsl'; shader 'Last shader' | sed 's/sum -=/sum +=/'; echo '```' ;;
*Ceilings*candidate*) exec sleep 60 ;;
esac
"#;

#[test]
#[cfg(unix)]
fn a_generator_learns_each_verdict_and_a_failure_costs_one_round() {
    let folder = tempfile::tempdir().unwrap();
    if !has_gpu(Database::in_memory().unwrap().open_gpu()) {
        return;
    }
    let arguments = ["stencil", "--generator", GENERATOR, "--rounds", "6", "--timeout", "4"];
    let table = stdout_of(&mut tune(&folder, &arguments));
    let verdicts = [
        "the template",
        "did not finish",
        "status: 3",
        "printed no shader",
        "does not compile",
        "wrong: ",
        "correct",
    ];
    let rounds = Vec::from_iter(table.lines().filter(|line| line.starts_with('|')).skip(1));
    assert!(
        rounds.len() == verdicts.len()
            && rounds.iter().zip(verdicts).all(|(line, it)| line.contains(it)),
        "{table}"
    );
    assert_eq!(stdout_of(&mut tune(&folder, &["--kept", "--json"])).trim(), "[]");
}
