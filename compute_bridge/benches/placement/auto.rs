//! The forced runs have a bridge of their own, so `auto` learns nothing from them.

use std::time::{Duration, Instant};

use compute_bridge::{Bridge, Device, Element, Placement};

use crate::Result;
use crate::workloads::{Workload, check, shapes};

const SIZES: [usize; 8] =
    [4 << 10, 64 << 10, 512 << 10, 2 << 20, 8 << 20, 32 << 20, 192 << 20, 1 << 30];
const ALLOWED_FACTOR: f64 = 1.25;
const ALLOWED_MS: f64 = 0.2;

struct Case {
    name: String,
    /// The CPU's, the GPU's and `auto`'s.
    ms: [f64; 3],
    chosen: Device,
}

impl Case {
    /// At most 1.25 where the target is met.
    fn ratio(&self) -> f64 {
        (self.ms[2] - ALLOWED_MS).max(0.0) / self.ms[0].min(self.ms[1])
    }
}

pub fn run(largest_bytes: usize) -> Result<()> {
    let (auto, forced, started) = (Bridge::default(), Bridge::default(), Instant::now());
    let calibration = auto.calibrate(Duration::from_secs(16), |_, _| {})?;
    println!(
        "Calibrated in {:.1?}: {:?}",
        started.elapsed(),
        calibration.adapter.map(|adapter| adapter.name)
    );
    let mut cases = Vec::new();
    for bytes in SIZES.into_iter().filter(|&bytes| bytes <= largest_bytes) {
        cases.extend(measure::<f32>(&auto, &forced, bytes)?);
        cases.extend(measure::<f64>(&auto, &forced, bytes)?);
    }
    cases.sort_by(|a, b| b.ratio().total_cmp(&a.ratio()));
    let (met, on_gpu) = (
        cases.iter().filter(|case| case.ratio() <= ALLOWED_FACTOR),
        cases.iter().filter(|case| case.chosen == Device::Gpu),
    );
    println!(
        "B10 is met in {} of {} cases; auto chose the GPU in {}. The worst:\n",
        met.count(),
        cases.len(),
        on_gpu.count()
    );
    println!(
        "| Case | CPU, ms | GPU, ms | auto, ms | auto's device | (auto − 0.2 ms) / better |\n|---|--:|--:|--:|---|--:|"
    );
    for case in cases.iter().take(12) {
        let Case { name, ms: [cpu, gpu, auto], chosen } = case;
        println!("| {name} | {cpu:.2} | {gpu:.2} | {auto:.2} | {chosen} | {:.2} |", case.ratio());
    }
    Ok(())
}

fn measure<T: Element>(auto: &Bridge, forced: &Bridge, bytes: usize) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (kind, shape) in shapes(bytes / size_of::<T>()) {
        let mut workload = Workload::<T>::new(shape)?;
        let (on_cpu, expected, _) = workload.run(forced, Placement::Cpu)?;
        let (on_gpu, values, _) = workload.run(forced, Placement::Gpu)?;
        check(&values, &expected)?;
        check(&workload.run(auto, Placement::Auto)?.1, &expected)?;
        drop((values, expected));
        let rounds = if on_cpu.max(on_gpu) > Duration::from_millis(150) { 3 } else { 9 };
        for is_cold in [true, false] {
            if !is_cold {
                // Placement settles, and pays any upload that it has put off.
                let settling = Instant::now();
                for _ in (0..60)
                    .take_while(|&run| run < 8 || settling.elapsed() < Duration::from_secs(1))
                {
                    workload.run(auto, Placement::Auto)?;
                }
            }
            let (mut times, mut on_gpu) = ([(); 3].map(|()| Vec::new()), 0);
            for round in 0..rounds {
                if is_cold {
                    workload.reload()?;
                }
                // Each takes its turn at finding the caches cold and the threads asleep.
                for side in (round..round + 3).map(|turn| turn % 3) {
                    let (bridge, placement) = [
                        (forced, Placement::Cpu),
                        (forced, Placement::Gpu),
                        (auto, Placement::Auto),
                    ][side];
                    let (time, _, decision) = workload.run(bridge, placement)?;
                    times[side].push(time);
                    on_gpu += usize::from(side == 2 && decision.device == Device::Gpu);
                }
            }
            let ms =
                times.map(|mut times| times.select_nth_unstable(rounds / 2).1.as_secs_f64() * 1e3);
            let name = format!(
                "{kind} {}, {}, {}",
                T::DTYPE,
                bytesize::ByteSize(bytes as u64),
                if is_cold { "cold" } else { "warm" }
            );
            cases.push(Case {
                name,
                ms,
                chosen: if on_gpu > rounds / 2 { Device::Gpu } else { Device::Cpu },
            });
        }
    }
    Ok(cases)
}
