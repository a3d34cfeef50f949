//! `nvidia-smi` gives the readings here, so they owe nothing to the code that holds the budgets.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use compute_bridge::{Bridge, Device, Placement};

use crate::Result;
use crate::workloads::{Shape, Timed, Workload, check};

/// The card's `quantity` every 20 ms while `work` runs.
fn readings(quantity: &str, work: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
    let arguments =
        [&format!("--query-gpu={quantity}"), "--format=csv,noheader,nounits", "--id=0", "-lms=20"];
    let mut watcher = Command::new("nvidia-smi").args(arguments).stdout(Stdio::piped()).spawn()?;
    let outcome = work();
    watcher.kill()?;
    let printed = String::from_utf8(watcher.wait_with_output()?.stdout)?;
    outcome.map(|()| printed.lines().filter_map(|line| line.trim().parse().ok()).collect())
}

fn rest(seconds: u64) -> impl FnOnce() -> Result<()> {
    move || {
        std::thread::sleep(Duration::from_secs(seconds));
        Ok(())
    }
}

pub fn vram() -> Result<()> {
    let (bridge, budget) = (Bridge::default(), 512_000_000);
    bridge.set_vram_budget(Some(budget));
    bridge.open_gpu()?;
    let most_mb = |readings: Vec<f64>| readings.into_iter().fold(0.0, f64::max) * 1.048_576;
    let idle = most_mb(readings("memory.used", rest(1))?);
    println!("vram_budget is 512 MB. With the device open and idle, NVML reads {idle:.0} MB.");
    let graph = Shape::Spmm { nodes: 4_000_000, degree: 20, width: 96, is_skewed: true };
    for shape in
        [Shape::Gemm([1, 1_400_000, 384, 64]), Shape::Gemm([1, 16_384, 16_384, 16_384]), graph]
    {
        let workload = Workload::<f32>::new(shape)?;
        let expected = workload.run(&bridge, Placement::Cpu)?;
        let mut time = expected.0;
        let used = most_mb(readings("memory.used", || {
            (0..3).try_for_each(|_| {
                let found = workload.run(&bridge, Placement::Gpu)?;
                time = found.0;
                if found.2.device == Device::Gpu {
                    check(&found, &expected)
                } else {
                    Err(found.2.reason.into())
                }
            })
        })?);
        let peak = bridge.budgets().iter().find_map(|budget| budget.peak).unwrap_or(0.0) / 1e6;
        println!(
            "{shape:?}: right, in {time:.0?}. The ledger's peak is {peak:.0} MB, and NVML's {:.0} MB above idle.",
            used - idle
        );
    }
    Ok(())
}

pub fn power() -> Result<()> {
    let bridge = Bridge::default();
    let workload = Workload::<f32>::new(Shape::Gemm([1, 4096, 16_384, 4096]))?;
    workload.run(&bridge, Placement::Gpu)?;
    let mean = |watts: Vec<f64>| watts.iter().sum::<f64>() / watts.len() as f64;
    let load = |seconds| -> Result<(f64, f64, f64)> {
        let started = Instant::now();
        let mut products = 0.0;
        let mut joules = 0.0;
        let watts = readings("power.draw.instant", || {
            while started.elapsed().as_secs_f64() < seconds {
                joules += workload.run(&bridge, Placement::Gpu)?.2.joules.unwrap_or(f64::NAN);
                products += 1.0;
            }
            Ok(())
        })?;
        Ok((mean(watts), products / seconds, joules / seconds))
    };
    rest(5)()?;
    let idle = mean(readings("power.draw.instant", rest(2))?);
    let (full, full_rate, _) = load(5.0)?;
    let budget = idle.midpoint(full);
    bridge.set_targets(|targets| targets.watts = Some(budget));
    let (held, rate, recorded) = load(20.0)?;
    println!("Idle {idle:.0} W; full {full:.0} W, at {full_rate:.1} products a second.");
    println!(
        "Under a budget of {budget:.0} W, 20 s averaged {held:.0} W, at {rate:.1} a second. The decisions' joules give {recorded:.0} W."
    );
    Ok(())
}
