//! `gemmdb tune --generator`: rounds in which a command writes a shader, and learns what became of it.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use compute_bridge::tuning::{Contest, Timing, Verdict, template};
use serde_json::json;

use super::arguments::TuneRequest;
use super::tasks::database_on;
use super::tune::{ceilings, in_words, keep, timings_of};
use super::{Result, progress};
use crate::preview::table;
use crate::printable::printable;

const LONGEST_ANSWER_BYTES: u64 = 1 << 20;
const SHELL: [&str; 2] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };

struct Round {
    /// Empty if the generator gave none.
    source: String,
    /// Or why there is none.
    verdict: std::result::Result<Verdict, String>,
}

impl Round {
    /// A shader may lose the device, so each gets its own.
    fn judged(source: String, op: &str, request: &TuneRequest) -> Result<Self> {
        let verdict =
            database_on(request.adapter.as_deref())?.bridge().judge(op, &source, request.device);
        Ok(Self { source, verdict: verdict.map_err(|cause| cause.to_string()) })
    }

    fn contests(&self) -> &[Contest] {
        if let Ok(Verdict::Correct { timings, .. }) = &self.verdict { timings } else { &[] }
    }

    /// Its timing on the largest shape.
    fn timing(&self) -> Option<&Timing> {
        let last = self.contests().last()?;
        last.timings.iter().find(|it| it.kernel != last.usual)
    }

    /// Over the built-in kernel's, as a geometric mean.
    fn speed(&self) -> Option<f64> {
        let logarithm = |contest: &Contest| {
            let ms = |is_usual| {
                contest
                    .timings
                    .iter()
                    .find(|it| (it.kernel == contest.usual) == is_usual)
                    .map(|it| it.ms)
            };
            Some((ms(true)? / ms(false)?).ln())
        };
        let logarithms = Vec::from_iter(self.contests().iter().filter_map(logarithm));
        (!logarithms.is_empty())
            .then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
    }

    fn outcome(&self) -> String {
        self.verdict.as_ref().map_or_else(|cause| format!("failed: {cause}"), in_words)
    }

    fn feedback(&self) -> Result<String> {
        Ok(match &self.verdict {
            Ok(Verdict::Correct { roofline, timings }) => {
                format!("correct\n{}\n{}", ceilings(roofline), timings_of(timings)?)
            }
            _ => self.outcome(),
        })
    }
}

/// Returns false if no round gave a correct shader.
pub fn generate(op: &str, command: &str, request: &TuneRequest) -> Result<bool> {
    let (contract, database) = (template(op)?, database_on(request.adapter.as_deref())?);
    let start = Round {
        source: contract.into(),
        verdict: Ok(database.bridge().judge(op, contract, request.device)?),
    };
    let adapter = database.bridge().open_gpu()?;
    drop(database);

    let (mut rounds, mut best) = (vec![start], 0);
    progress::with_steps(|step| {
        for number in 1..=request.rounds {
            step(number - 1, request.rounds);
            let card = format!("{} ({})", adapter.name, adapter.driver);
            let prompt = prompt(op, &card, [&rounds[0], &rounds[best], &rounds[number - 1]])?;
            rounds.push(match ask(command, prompt, Duration::from_secs(request.timeout)) {
                Ok(source) => Round::judged(source, op, request)?,
                Err(cause) => Round { source: String::new(), verdict: Err(cause) },
            });
            if rounds[number].speed() > rounds[best].speed() {
                best = number;
            }
        }
        Result::Ok(())
    })?;

    let winner = &rounds[best];
    let kept = (request.keep && best > 0)
        .then(|| {
            keep(&database_on(request.adapter.as_deref())?, op, &winner.source, winner.contests())
        })
        .transpose()?;
    let report = match request.json {
        true => {
            let round = |it: &Round| {
                let verdict = it.verdict.as_ref().map_or_else(
                    |cause| json!({"verdict": "failed", "message": cause}),
                    |it| json!(it),
                );
                json!({"result": verdict, "speed": it.speed(), "shader": it.source})
            };
            json!({"rounds": Vec::from_iter(rounds.iter().map(round)), "best": best, "kept": kept})
                .to_string()
        }
        false => {
            let last_words =
                kept.unwrap_or_else(|| "Nothing was kept. --json prints each shader.".into());
            printable(&format!(
                "{}\nThe fastest is that of round {best}. {last_words}",
                table_of(&rounds)?
            ))
        }
    };
    writeln!(std::io::stdout(), "{report}")?;
    Ok(rounds[1..].iter().any(|it| matches!(it.verdict, Ok(Verdict::Correct { .. }))))
}

fn prompt(op: &str, card: &str, [start, best, last]: [&Round; 3]) -> Result<String> {
    let fenced = |source: &str| format!("```wgsl\n{}\n```", source.trim());
    let contract = start.source.split("\n\n").next().unwrap_or_default();
    let mut prompt = format!(
        "Write a faster WGSL compute shader for {op}. Print the whole shader, and nothing else. In the timings, \
         `candidate` is the shader in question, and the other kernel is the one to beat.\n\n\
         # Contract\n{contract}\n\n# Card\n{card}\n\n# Best shader so far\n{}\n\n{}\n",
        fenced(&best.source),
        best.feedback()?
    );
    if !std::ptr::eq(best, last) && !last.source.is_empty() {
        prompt += &format!("\n# Last shader\n{}\n", fenced(&last.source));
    }
    Ok(format!("{prompt}\n# Last verdict\n{}\n", last.feedback()?))
}

/// The shader that `command` prints for `prompt`, or why there is none.
fn ask(command: &str, prompt: String, patience: Duration) -> std::result::Result<String, String> {
    let started = Instant::now();
    let child = Command::new(SHELL[0])
        .args([SHELL[1], command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = child.map_err(|cause| format!("cannot start the generator: {cause}"))?;
    // The command may never read its input, or never close its output.
    let (input, output, (sender, receiver)) =
        (child.stdin.take(), child.stdout.take(), mpsc::channel());
    std::thread::spawn(move || input.map(|mut it| it.write_all(prompt.as_bytes())));
    std::thread::spawn(move || {
        let mut answer = Vec::new();
        let _ = output.map(|it| it.take(LONGEST_ANSWER_BYTES).read_to_end(&mut answer));
        sender.send(answer)
    });
    let answer = receiver.recv_timeout(patience);
    while matches!(child.try_wait(), Ok(None)) && started.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(10));
    }
    match (child.try_wait(), answer) {
        (Ok(Some(status)), _) if !status.success() => {
            Err(format!("the generator ended with {status}"))
        }
        (Ok(Some(_)), Ok(answer)) => {
            let answer = String::from_utf8_lossy(&answer);
            shader_in(&answer)
                .map(String::from)
                .ok_or_else(|| "the generator printed no shader".into())
        }
        _ => {
            let _ = child.kill().and_then(|()| child.wait());
            Err(format!("the generator did not finish in {patience:?}"))
        }
    }
}

/// The last fenced block that has an entry point, or else all of `answer` if that has one.
fn shader_in(answer: &str) -> Option<&str> {
    let blocks =
        answer.split("```").skip(1).step_by(2).filter_map(|block| Some(block.split_once('\n')?.1));
    std::iter::once(answer).chain(blocks).filter(|text| text.contains("@compute")).last()
}

fn table_of(rounds: &[Round]) -> Result<String> {
    let row = |(number, round): (usize, &Round)| {
        let figures = round.speed().zip(round.timing());
        let figures = figures.map(|(speed, it)| {
            [format!("{speed:.2}"), format!("{:.3}", it.ms), format!("{:.0}%", it.share * 100.0)]
        });
        let outcome = if number == 0 { "the template".into() } else { round.outcome() };
        let first_line = outcome.lines().next().unwrap_or_default().into();
        [number.to_string(), first_line].into_iter().chain(figures.unwrap_or_default()).collect()
    };
    let rows = Vec::from_iter(rounds.iter().enumerate().map(row));
    Ok(table(&["round", "verdict", "× built-in", "ms", "share of ceiling"], &rows)?)
}
