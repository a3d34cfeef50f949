//! The forced runs have a bridge of their own, so `auto` learns nothing from them.

use std::time::{Duration, Instant};

use compute_bridge::{Bridge, Device, Placement};

use crate::Result;
use crate::graphs::{self, GraphWorkload};
use crate::workloads::{Timed, Workload, check, shapes};

const SIZES: [usize; 8] =
    [4 << 10, 64 << 10, 512 << 10, 2 << 20, 8 << 20, 32 << 20, 192 << 20, 1 << 30];
const RUNS_PER_TURN: usize = 3;
const ALLOWED_FACTOR: f64 = 1.25;
const ALLOWED_MS: f64 = 0.2;

struct Case {
    name: String,
    /// The CPU's, the GPU's and `auto`'s.
    ms: [f64; 3],
    chosen: Device,
    /// For `auto`'s last call.
    reason: String,
    is_retimed: bool,
}

impl Case {
    fn row(&self) -> String {
        let Self { name, ms: [cpu, gpu, auto], chosen, .. } = self;
        format!("| {name} | {cpu:.2} | {gpu:.2} | {auto:.2} | {chosen} | {:.2} |", self.ratio())
    }

    /// At most 1.25 where the target is met.
    fn ratio(&self) -> f64 {
        (self.ms[2] - ALLOWED_MS).max(0.0) / self.ms[0].min(self.ms[1])
    }
}

pub fn run(largest_bytes: usize) -> Result<()> {
    let auto = Bridge::default();
    let forced = Bridge::default();
    let started = Instant::now();
    let calibration = auto.calibrate(Duration::from_secs(16), |_, _| {})?;
    println!(
        "Calibrated in {:.1?}: {:?}",
        started.elapsed(),
        calibration.adapter.map(|adapter| adapter.name)
    );
    let mut cases = Vec::new();
    for bytes in SIZES.into_iter().filter(|&bytes| bytes <= largest_bytes) {
        let measured = measure(&auto, &forced, bytes)?;
        let size = bytesize::ByteSize(bytes as u64);
        let count = measured.len();
        eprintln!("{count} cases of {size}, after {:.0?}", started.elapsed());
        cases.extend(measured);
    }
    cases.sort_by(|a, b| b.ratio().total_cmp(&a.ratio()));
    let met = cases.iter().filter(|case| case.ratio() <= ALLOWED_FACTOR);
    let on_gpu = cases.iter().filter(|case| case.chosen == Device::Gpu);
    println!(
        "B10 is met in {} of {} cases, {} of which were timed again; auto chose the GPU in {}. The worst:\n",
        met.count(),
        cases.len(),
        cases.iter().filter(|case| case.is_retimed).count(),
        on_gpu.count()
    );
    println!(
        "| Case | CPU, ms | GPU, ms | auto, ms | auto's device | (auto − 0.2 ms) / better |\n|---|--:|--:|--:|---|--:|"
    );
    for case in cases.iter().take(12) {
        println!("{}", case.row());
    }

    Ok(())
}

fn measure(auto: &Bridge, forced: &Bridge, bytes: usize) -> Result<Vec<Case>> {
    let f32s = shapes(bytes / 4)
        .into_iter()
        .map(|(kind, shape)| Ok((kind, Box::new(Workload::<f32>::new(shape)?) as Box<dyn Timed>)));
    let f64s = shapes(bytes / 8)
        .into_iter()
        .map(|(kind, shape)| Ok((kind, Box::new(Workload::<f64>::new(shape)?) as _)));
    let graphs = graphs::KINDS.into_iter().filter(|_| bytes <= graphs::MOST_BYTES);
    let graphs = graphs.map(|kind| {
        GraphWorkload::new(kind, bytes).map(|workload| (kind, Box::new(workload) as _))
    });
    let mut cases = Vec::new();
    for workload in f32s.chain(f64s).chain(graphs) {
        let (kind, mut workload) = workload?;
        let [expected, found] =
            [workload.run(forced, Placement::Cpu)?, workload.run(forced, Placement::Gpu)?];
        check(&found, &expected)?;
        check(&workload.run(auto, Placement::Auto)?, &expected)?;
        let on_cpu = expected.0;
        let on_gpu = found.0;
        let dtype = found.2.dtype;
        drop((found, expected));
        let is_slow = on_cpu.max(on_gpu) > Duration::from_millis(150) || bytes > 256 << 20;
        let turns = if is_slow { 1 } else { 3 };
        // The GPU's first run includes its upload, so this CPU is not the better device, cold or warm.
        let hopeless_cpu = Some(on_cpu).filter(|_| is_slow && on_cpu > 2 * on_gpu);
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
            let state = if is_cold { "cold" } else { "warm" };
            let name = format!("{kind} {dtype}, {}, {state}", bytesize::ByteSize(bytes as u64));
            let mut time = |turns| {
                take_turns(
                    name.clone(),
                    [auto, forced],
                    &mut *workload,
                    is_cold,
                    turns,
                    hopeless_cpu,
                )
            };
            // Two timings of the same code can differ twofold, so a miss has to survive more runs.
            let case = match time(turns)? {
                case if case.ratio() > ALLOWED_FACTOR => {
                    Case { is_retimed: true, ..time(5 * turns)? }
                }
                case => case,
            };
            if case.ratio() > ALLOWED_FACTOR {
                eprintln!("missed: {} {}", case.row(), case.reason);
            }
            cases.push(case);
        }
    }
    Ok(cases)
}

fn take_turns(
    name: String,
    [auto, forced]: [&Bridge; 2],
    workload: &mut dyn Timed,
    is_cold: bool,
    turns: usize,
    hopeless_cpu: Option<Duration>,
) -> Result<Case> {
    let sides = [(forced, Placement::Cpu), (forced, Placement::Gpu), (auto, Placement::Auto)];
    let mut times = [(); 3].map(|()| Vec::new());
    let mut on_gpu = 0;
    let mut reason = String::new();
    for (side, &(bridge, placement)) in sides.iter().enumerate().cycle().take(3 * turns) {
        if let (0, Some(time)) = (side, hopeless_cpu) {
            times[side].extend([time; RUNS_PER_TURN]);
            continue;
        }
        // The first run of a turn is not timed: it finds what another side left in the caches.
        for run in 0..=RUNS_PER_TURN {
            if is_cold {
                workload.reload()?;
            }
            let (time, _, decision) = workload.run(bridge, placement)?;
            if run > 0 {
                times[side].push(time);
                on_gpu += usize::from(side == 2 && decision.device == Device::Gpu);
            }
            reason = decision.reason;
        }
    }
    let middle = turns * RUNS_PER_TURN / 2;
    let ms = times.map(|mut times| times.select_nth_unstable(middle).1.as_secs_f64() * 1e3);
    Ok(Case {
        name,
        ms,
        chosen: if on_gpu > middle { Device::Gpu } else { Device::Cpu },
        reason,
        is_retimed: false,
    })
}
