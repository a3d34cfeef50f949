//! The same method as `median_ms` in `harness.py`, which times the peers and sets the numbers.

use std::time::{Duration, Instant};

use gemmdb::Decision;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::request::Request;

pub struct Run<T> {
    pub elapsed: Duration,
    pub decision: Option<Decision>,
    pub result: T,
}

/// Repeats `run`, and gives the median of the later half of the runs with the last one's result.
pub fn measure<T>(request: &Request, mut run: impl FnMut() -> Result<Run<T>>) -> Result<(Json, T)> {
    let least_runs = request.size("least_runs")?;
    let least_time = Duration::from_millis(request.size("least_ms")? as u64);
    let started = Instant::now();
    let mut runs = Vec::new();
    let result = loop {
        let Run { elapsed, decision, result } = run()?;
        runs.push((elapsed, decision));
        if runs.len() >= least_runs && started.elapsed() >= least_time {
            break result;
        }
    };
    let mut runs = runs.split_off(runs.len() / 2);
    let middle = runs.len() / 2;
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    let kernel_time =
        |decision: &Option<Decision>| decision.as_ref().map(|made| made.phases.kernel);
    runs.sort_by_key(|(_, decision)| kernel_time(decision));
    let kernel = kernel_time(&runs[middle].1).unwrap_or_default();
    runs.sort_by_key(|&(elapsed, _)| elapsed);
    let (elapsed, decision) = &runs[middle];
    let Some(decision) = decision else {
        return Ok((json!({ "total_ms": milliseconds(*elapsed) }), result));
    };
    let reply = json!({
        "total_ms": milliseconds(*elapsed),
        "upload_ms": milliseconds(decision.phases.upload),
        "kernel_ms": milliseconds(kernel),
        "download_ms": milliseconds(decision.phases.download),
        "device": decision.device.to_string(),
        "kernel": decision.kernel,
    });
    Ok((reply, result))
}
