//! `gemmdb tune`.

use std::io::{self, Write};

use compute_bridge::tuning::{Bound, Contest, Kept, Roofline, Timing, Verdict, template};

use super::arguments::TuneRequest;
use super::tasks::database_on;
use super::{Result, generator, plot, progress, read_file};
use crate::Database;
use crate::preview::table;
use crate::printable::printable;

/// Returns false if a candidate was refused.
pub fn tune(request: &TuneRequest) -> Result<bool> {
    let (op, mut out) = (request.op.as_deref(), io::stdout());
    if request.template {
        out.write_all(template(op.unwrap_or_default())?.as_bytes())?;
        return Ok(true);
    } else if let Some(command) = &request.generator {
        return generator::generate(op.unwrap_or_default(), command, request);
    } else if request.forget {
        let was_kept = database_on(None)?.bridge().forget(op.unwrap_or_default())?;
        writeln!(
            out,
            "{}",
            if was_kept { "The shader is removed." } else { "No shader was kept." }
        )?;
        return Ok(true);
    } else if request.kept {
        let kept = database_on(None)?.bridge().kept();
        writeln!(
            out,
            "{}",
            if request.json { serde_json::to_string(&kept)? } else { printable(&list_of(&kept)?) }
        )?;
        return Ok(true);
    }
    let source = request.candidate.as_deref().map(read_file).transpose()?;
    let database = database_on(request.adapter.as_deref())?;
    let (json, mut notes, measured) = match source {
        Some(source) => {
            let verdict =
                database.bridge().judge(op.unwrap_or_default(), &source, request.device)?;
            let json = serde_json::to_string(&verdict)?;
            let note = in_words(&verdict);
            match verdict {
                Verdict::Correct { roofline, timings } => {
                    let kept = request
                        .keep
                        .then(|| keep(&database, op.unwrap_or_default(), &source, &timings));
                    (
                        json,
                        [note].into_iter().chain(kept.transpose()?).collect(),
                        Some((roofline, timings)),
                    )
                }
                _ => (json, vec![note], None),
            }
        }
        None => {
            let tuning =
                progress::with_steps(|step| database.bridge().tune(op, request.device, step))?;
            let refusals = tuning.refusals.iter().map(|refusal| {
                format!("{} in {}: {}", refusal.kernel, refusal.dtype, in_words(&refusal.verdict))
            });
            let saved = tuning.path.iter().map(|path| {
                format!(
                    "The first kernel of each shape is kept for {}, in {}",
                    tuning.adapter.name,
                    path.display()
                )
            });
            let notes = refusals.chain(saved).collect();
            (serde_json::to_string(&tuning)?, notes, Some((tuning.roofline, tuning.contests)))
        }
    };
    if let Some((roofline, contests)) = &measured {
        notes.splice(..0, [ceilings(roofline), timings_of(contests)?]);
    }
    let report = if request.json { json } else { printable(&notes.join("\n")) };
    let printed = writeln!(out, "{report}");
    if let (Some((roofline, contests)), Some(path)) = (&measured, &request.svg) {
        std::fs::write(path, plot::roofline(roofline, contests))
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    printed?;
    Ok(measured.is_some())
}

/// Keeps `source` if it won any of its `contests`, and says which it did.
pub fn keep(database: &Database, op: &str, source: &str, contests: &[Contest]) -> Result<String> {
    let wins = contests.iter().filter(|it| it.is_upset()).count();
    if wins == 0 {
        return Ok("It is not kept, as the built-in kernel is as fast on every shape.".into());
    }
    database.bridge().keep(op, source, contests)?;
    Ok(format!("It is kept, and was the fastest on {wins} of {} shapes.", contests.len()))
}

fn list_of(kept: &[Kept]) -> Result<String> {
    let row = |Kept { op, path, wins, .. }: &Kept| {
        let wins = match wins.as_deref() {
            None => "not judged on this driver yet".into(),
            Some([]) => "nothing: it is wrong or slower on this driver".into(),
            Some(shapes) => shapes.join("; "),
        };
        vec![
            op.to_string(),
            path.as_ref().map(|it| it.display().to_string()).unwrap_or_default(),
            wins,
        ]
    };
    Ok(table(&["op", "file", "used for shapes like"], &Vec::from_iter(kept.iter().map(row)))?)
}

pub fn in_words(verdict: &Verdict) -> String {
    match verdict {
        Verdict::DoesNotCompile { message } => format!("does not compile: {message}"),
        Verdict::Wrong { message, .. } => format!("wrong: {message}"),
        _ => "correct".into(),
    }
}

pub fn ceilings(roofline: &Roofline) -> String {
    let f64_ceiling = roofline.f64_flops_per_second.map(|rate| format!(", {} in f64", giga(rate)));
    format!(
        "Ceilings: {} GFLOP/s in f32{}; {} GB/s",
        giga(roofline.f32_flops_per_second),
        f64_ceiling.unwrap_or_default(),
        giga(roofline.bytes_per_second)
    )
}

fn giga(rate: f64) -> String {
    format!("{:.*}", if rate < 1e11 { 2 } else { 0 }, rate / 1e9)
}

pub fn timings_of(contests: &[Contest]) -> Result<String> {
    let mut rows = Vec::new();
    for Contest { op, family, dtype, shape, timings, .. } in contests {
        let mut call = vec![format!("{op}, {family}"), dtype.to_string(), shape.clone()];
        for Timing { kernel, ms, flops_per_second, bytes_per_second, bound, share, .. } in timings {
            let mut row = std::mem::replace(&mut call, vec![String::new(); 3]);
            let bound = if *bound == Bound::Arithmetic { "arithmetic" } else { "memory" };
            row.extend([kernel.to_string(), format!("{ms:.3}"), giga(*flops_per_second)]);
            row.extend([giga(*bytes_per_second), bound.into(), format!("{:.0}%", share * 100.0)]);
            rows.push(row);
        }
    }
    Ok(table(
        &["op", "dtype", "shape", "kernel", "ms", "GFLOP/s", "GB/s", "bound by", "share"],
        &rows,
    )?)
}
