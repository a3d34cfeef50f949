//! Sparse products on the GPU: the table of kernels, the choice among them, and their dispatches.

use std::ops::Range;

use super::schedule::{PIECE, Task};
use super::{Reduce, Spmm};
use crate::gpu::{DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::{Element, Kernel, Result, steps};

pub(super) const REDUCE_WGSL: &str = include_str!("reduce.wgsl");

pub(super) const THREAD: Kernel<Teams> = kernel("spmm_thread", 1, 8);
pub(super) const OCTET: Kernel<Teams> = kernel("spmm_octet", 8, 8);
pub(super) const SUBGROUP: Kernel<Teams> = kernel("spmm_subgroup", 32, 32);
pub(super) const WORKGROUP: Kernel<Teams> = kernel("spmm_workgroup", 1, THREADS);

const THREADS: usize = 256;

/// How many threads share each pack of columns of one task.
#[derive(Debug, Clone, Copy)]
pub struct Teams {
    /// For a short row, or a piece of a hub.
    row: usize,
    /// For combining the pieces of a hub.
    hub: usize,
}

const fn kernel(name: &'static str, row: usize, hub: usize) -> Kernel<Teams> {
    Kernel { name, variant: Some(Teams { row, hub }) }
}

/// Wide rows give neighbouring threads neighbouring columns. Narrow ones cannot, so there the
/// threads of a team read neighbouring entries instead.
pub(super) fn best_kernel<T: Element>(op: &Spmm<'_, T>) -> Kernel<Teams> {
    let is_narrow = op.width() / pack_len(op.width()) <= 2;
    match op.csr.columns.len() / op.csr.rows().max(1) {
        64.. if is_narrow => SUBGROUP,
        8.. if is_narrow => OCTET,
        _ if op.csr.longest_row > PIECE * 2048 => WORKGROUP,
        _ => THREAD,
    }
}

pub(super) fn obstacle<T: Element>(op: &Spmm<'_, T>, limits: &Limits) -> Option<String> {
    let most_values = limits.binding_bytes / size_of::<T>();
    if op.x.rows > most_values {
        Some(format!("one column of {} rows exceeds the GPU's largest buffer", op.x.rows))
    } else if op.csr.longest_row > most_values {
        Some(format!("a row of {} entries exceeds the GPU's largest buffer", op.csr.longest_row))
    } else {
        None
    }
}

/// How many values one thread loads at a time.
fn pack_len(width: usize) -> usize {
    if width.is_multiple_of(4) { 4 } else { 1 }
}

/// Any row of x may be needed by any output row, so x is split by columns and the CSR by rows.
pub(super) fn multiply<T: Element>(
    op: &Spmm<'_, T>,
    teams: Teams,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    let most_values = job.limits().binding_bytes / size_of::<T>();
    let widest = most_values / op.x.rows.max(op.csr.longest_row.div_ceil(PIECE));
    let band_width = if widest >= op.width() || widest < 4 { widest } else { widest / 4 * 4 };
    for columns in steps(op.width(), band_width) {
        let x = job.upload(
            op.x.values,
            Region::rectangle(0..op.x.rows, columns.clone(), op.width()),
            op.x.owner,
        )?;
        Band { op, teams, columns, x }.reduce_rows(job, 0..op.csr.rows(), out)?;
    }
    Ok(())
}

/// Some columns of x on the device.
struct Band<'a, T> {
    op: &'a Spmm<'a, T>,
    teams: Teams,
    columns: Range<usize>,
    x: DeviceBuffer,
}

/// One pass of the shader over some tasks.
struct Pass<'a> {
    tasks: (&'a [Task], Range<usize>),
    team: usize,
    source: Source<'a>,
    first_entry: usize,
    target: &'a DeviceBuffer,
    first_row: usize,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Entries { columns: &'a DeviceBuffer, weights: Option<&'a DeviceBuffer> },
    Partials(&'a DeviceBuffer),
}

impl<T: Element> Band<'_, T> {
    fn reduce_rows(&self, job: &mut Job<'_>, rows: Range<usize>, out: &mut [T]) -> Result<()> {
        let (csr, width) = (self.op.csr, self.columns.len());
        let (schedule, entries) = (csr.schedule(), csr.entries(&rows));
        let share = schedule.share(&rows);
        let most_tasks = rows.len().max(share.pieces.len());
        let largest_bytes = (entries.len() * size_of::<T>())
            .max(most_tasks * size_of::<Task>().max(width * size_of::<T>()));
        if rows.len() > 1 && largest_bytes > job.limits().binding_bytes {
            let (front, back) = csr.halve(&rows);
            self.reduce_rows(job, front, out)?;
            return self.reduce_rows(job, back, out);
        }

        let (span, owner) = (Region::span(entries.clone()), Some(&csr.owner));
        let columns = job.upload(&csr.columns, span, owner)?;
        let weights =
            csr.weights.as_ref().map(|weights| job.upload(weights, span, owner)).transpose()?;
        let from_entries = Source::Entries { columns: &columns, weights: weights.as_ref() };
        let result = job.scratch::<T>(rows.len() * width);
        let partials = job.scratch::<T>(share.pieces.len() * width);
        let passes = [
            Pass {
                tasks: (&schedule.short_rows, share.short_rows),
                team: self.teams.row,
                source: from_entries,
                first_entry: entries.start,
                target: &result,
                first_row: rows.start,
            },
            Pass {
                tasks: (&schedule.pieces, share.pieces.clone()),
                team: self.teams.row,
                source: from_entries,
                first_entry: entries.start,
                target: &partials,
                first_row: share.pieces.start,
            },
            Pass {
                tasks: (&schedule.hubs, share.hubs),
                team: self.teams.hub,
                source: Source::Partials(&partials),
                first_entry: share.pieces.start,
                target: &result,
                first_row: rows.start,
            },
        ];
        let needed = passes.into_iter().filter(|pass| !pass.tasks.1.is_empty());
        let dispatches = needed.map(|pass| self.dispatch(job, pass)).collect::<Result<Vec<_>>>()?;
        job.compute(&dispatches)?;
        job.download(&result, out, Region::rectangle(rows, self.columns.clone(), self.op.width()))
    }

    fn dispatch(&self, job: &mut Job<'_>, pass: Pass<'_>) -> Result<Dispatch> {
        let (all_tasks, chosen) = pass.tasks;
        let tasks =
            job.upload(all_tasks, Region::span(chosen.clone()), Some(&self.op.csr.owner))?;
        // A binding that the shader will not read is filled with x.
        let (x, columns, weights) = match pass.source {
            Source::Entries { columns, weights } => (&self.x, Some(columns), weights),
            Source::Partials(partials) => (partials, None, None),
        };
        let pack_len = pack_len(self.columns.len());
        let packs = self.columns.len() / pack_len;
        let packed =
            |scalar: &str| if pack_len == 4 { format!("vec4<{scalar}>") } else { scalar.into() };
        let shader = Shader::new(T::DTYPE, &[REDUCE_WGSL])
            .alias("Pack", packed("Real"))
            .alias("Single", packed("f32"))
            .alias("Bits", packed("u32"))
            .number(
                "REDUCE",
                match self.op.reduce {
                    Reduce::Sum | Reduce::Mean => 0,
                    Reduce::Min => 1,
                    Reduce::Max => 2,
                },
            )
            .flag("WEIGHTED", weights.is_some())
            .flag("INDIRECT", columns.is_some())
            .number("THREADS", THREADS)
            .number("TEAM", pass.team);
        Ok(Dispatch {
            shader,
            workgroups: (chosen.len() * packs).div_ceil(THREADS / pass.team),
            params: vec![chosen.len(), packs, pass.first_entry, pass.first_row],
            buffers: [pass.target, x, &tasks, columns.unwrap_or(x), weights.unwrap_or(x)]
                .map(DeviceBuffer::clone)
                .into(),
        })
    }
}
