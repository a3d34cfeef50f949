//! Sparse products on the GPU: the table of kernels, the choice among them, and their dispatches.

use std::ops::Range;

use super::{Reduce, Spmm};
use crate::backend::{DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::ops::op::Kernel;
use crate::tensor::{Csr, Dtype, Element, PIECE, Result, Task, steps};

pub(crate) const REDUCE_WGSL: &str = include_str!("reduce.wgsl");
pub(super) const STORED_WGSL: &str = include_str!("stored.wgsl");
/// The first binding of the operand in `reduce.wgsl`.
pub(crate) const OPERAND_BINDING: usize = 4;

const USUAL: Teams = Teams { row: 1, hub: 8, widest_pack: 4, is_blocked: false };
pub(super) const THREAD: Kernel<Teams> = kernel("spmm_thread", USUAL);
pub(super) const OCTET: Kernel<Teams> = kernel("spmm_octet", Teams { row: 8, ..USUAL });
pub(super) const SUBGROUP: Kernel<Teams> =
    kernel("spmm_subgroup", Teams { row: 32, hub: 32, ..USUAL });
pub(super) const WORKGROUP: Kernel<Teams> =
    kernel("spmm_workgroup", Teams { hub: THREADS, ..USUAL });
pub(super) const HALF_PACKS: Kernel<Teams> =
    kernel("spmm_half_packs", Teams { widest_pack: 2, ..USUAL });
pub(super) const BLOCKED: Kernel<Teams> =
    kernel("spmm_blocked", Teams { is_blocked: true, ..USUAL });

const THREADS: usize = 256;
const CACHE_LINE_BYTES: usize = 128;
/// Gathering a narrower row costs as much as one of this many values.
const NARROWEST_GATHER: usize = 16;
/// No card's cache holds a larger x.
const CACHE_BYTES: usize = 128 << 20;

/// A row of partial totals may be in f64, and so take the room of this many rows of the result.
const PARTIAL_ROOM: usize = 2;

/// How threads share the work.
#[derive(Debug, Clone, Copy)]
pub struct Teams {
    /// The threads for one pack of columns of a short row, or of a piece of a hub.
    row: usize,
    /// The threads for one pack of columns when the pieces of a hub are combined.
    hub: usize,
    /// The most values that a thread loads at a time.
    widest_pack: usize,
    /// Whether all rows take one cache line of columns before any takes the next.
    is_blocked: bool,
}

impl Teams {
    fn pack_len(self, width: usize) -> usize {
        self.widest_pack.min(1 << width.trailing_zeros().min(2))
    }
}

const fn kernel(name: &'static str, teams: Teams) -> Kernel<Teams> {
    Kernel { name, variant: Some(teams) }
}

/// Wide rows give neighbouring threads neighbouring columns. Narrow ones cannot, so there the
/// threads of a team read neighbouring entries instead.
pub(super) fn best_kernel<T: Element>(csr: &Csr<T>, width: usize) -> Kernel<Teams> {
    let is_narrow = width / USUAL.pack_len(width) <= 2;
    match csr.columns.len() / csr.rows().max(1) {
        64.. if is_narrow => SUBGROUP,
        8.. if is_narrow => OCTET,
        _ if csr.longest_row > PIECE * 2048 => WORKGROUP,
        _ if T::DTYPE == Dtype::F64 => HALF_PACKS,
        _ if csr.column_count * width * size_of::<T>() > CACHE_BYTES => BLOCKED,
        _ => THREAD,
    }
}

/// A band of x may take a third of the memory.
fn band_values<T>(limits: &Limits) -> usize {
    limits.buffer_bytes(3) / size_of::<T>()
}

/// The other seven buffers share the rest. The lists of tasks are never all at their largest.
fn block_bytes(limits: &Limits) -> usize {
    limits.buffer_bytes(9)
}

pub(super) fn obstacle<T: Element>(op: &Spmm<'_, T>, limits: &Limits) -> Option<String> {
    if !limits.computes_in(op.total_dtype()) {
        Some("the GPU has no f64".into())
    } else if op.reduce == Reduce::Mean && T::DTYPE == Dtype::F64 && !limits.divides_exactly {
        Some("the GPU does not divide exactly".into())
    } else if op.x.rows > band_values::<T>(limits) {
        Some(format!("one column of {} rows exceeds the GPU's largest buffer", op.x.rows))
    } else if op.csr.longest_row > block_bytes(limits) / size_of::<T>() {
        Some(format!("a row of {} entries exceeds the GPU's largest buffer", op.csr.longest_row))
    } else {
        None
    }
}

pub(super) fn is_one_block<T: Element>(op: &Spmm<'_, T>, limits: &Limits) -> bool {
    band_width(op, limits) >= op.width() && fits_whole(op.csr, op.width(), limits)
}

/// Whether all rows of `csr` are reduced at once, at this `width`.
pub(crate) fn fits_whole<T: Element>(csr: &Csr<T>, width: usize, limits: &Limits) -> bool {
    // Counting every possible piece spares building the schedule for a call that stays on the CPU.
    let entries = csr.columns.len();
    fits::<T>(entries, csr.rows().max(PARTIAL_ROOM * 2 * entries / PIECE), width, limits)
}

fn band_width<T: Element>(op: &Spmm<'_, T>, limits: &Limits) -> usize {
    let pieces = PARTIAL_ROOM * op.csr.longest_row.div_ceil(PIECE).max(1);
    let widest = (band_values::<T>(limits) / op.x.rows.max(1))
        .min(block_bytes(limits) / size_of::<T>() / pieces);
    if widest >= op.width() || widest < 4 { widest } else { widest / 4 * 4 }
}

fn fits<T>(entries: usize, tasks: usize, width: usize, limits: &Limits) -> bool {
    (entries * size_of::<T>()).max(tasks * size_of::<Task>().max(width * size_of::<T>()))
        <= block_bytes(limits)
}

/// Any row of x may be needed by any output row, so x is split by columns and the CSR by rows.
pub(super) fn multiply<T: Element>(
    op: &Spmm<'_, T>,
    teams: Teams,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    let limits = job.limits();
    for columns in steps(op.width(), band_width(op, &limits)) {
        let x = job.upload_block(&op.x, 0..op.x.rows, columns.clone())?;
        let (x, total) = (Operand::stored(T::DTYPE, x), op.total_dtype());
        Band { csr: op.csr, reduce: op.reduce, total, teams, columns, x }.reduce_rows(
            job,
            0..op.csr.rows(),
            out,
        )?;
    }
    Ok(())
}

/// What makes `out` the product of `csr` and `x`, for a caller that has seen that all of it fits.
pub(crate) fn dispatches<T: Element>(
    job: &mut Job<'_>,
    csr: &Csr<T>,
    x: &DeviceBuffer,
    width: usize,
    out: &DeviceBuffer,
) -> Result<Vec<Dispatch>> {
    let teams = best_kernel(csr, width).variant.unwrap_or(USUAL);
    let x = Operand::stored(T::DTYPE, x.clone());
    Band { csr, reduce: Reduce::Sum, total: T::DTYPE, teams, columns: 0..width, x }.passes(
        job,
        &(0..csr.rows()),
        out,
    )
}

/// What `reduce.wgsl` reads: a shader that has it and defines `operand`, and the buffers of that function.
#[derive(Clone)]
pub(crate) struct Operand {
    pub shader: Shader,
    pub buffers: Vec<DeviceBuffer>,
}

impl Operand {
    fn stored(dtype: Dtype, x: DeviceBuffer) -> Self {
        Self { shader: Shader::new(dtype, &[REDUCE_WGSL, STORED_WGSL]), buffers: vec![x] }
    }
}

/// Reduces rows that are computed as they are read. `x` makes them for packs of some length, up to `widest_pack`.
pub(crate) fn reduce_computed<T: Element>(
    job: &mut Job<'_>,
    (csr, reduce): (&Csr<T>, Reduce),
    widest_pack: usize,
    x: impl FnOnce(usize) -> Operand,
    out: &mut [T],
) -> Result<()> {
    let width = out.len() / csr.rows();
    let usual = best_kernel(csr, width).variant.unwrap_or(USUAL);
    let hub = if csr.longest_row > PIECE * 256 { THREADS } else { usual.hub };
    let teams =
        Teams { hub, widest_pack: widest_pack.min(usual.widest_pack), is_blocked: false, ..usual };
    Band { csr, reduce, total: T::DTYPE, teams, columns: 0..width, x: x(teams.pack_len(width)) }
        .reduce_rows(job, 0..csr.rows(), out)
}

/// Some columns of x on the device.
struct Band<'a, T> {
    csr: &'a Csr<T>,
    reduce: Reduce,
    /// What the terms are combined in.
    total: Dtype,
    teams: Teams,
    columns: Range<usize>,
    x: Operand,
}

/// One pass of the shader over some tasks.
struct Pass<'a> {
    tasks: (&'a [Task], Range<usize>),
    team: usize,
    source: Source<'a>,
    /// About how many the tasks have in all.
    entries: usize,
    first_entry: usize,
    target: (&'a DeviceBuffer, Dtype),
    first_row: usize,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Entries { columns: &'a DeviceBuffer, weights: Option<&'a DeviceBuffer> },
    Partials(&'a DeviceBuffer),
}

impl<T: Element> Band<'_, T> {
    fn reduce_rows(&self, job: &mut Job<'_>, rows: Range<usize>, out: &mut [T]) -> Result<()> {
        let (csr, width) = (self.csr, self.columns.len());
        let (schedule, entries) = (csr.schedule(), csr.entries(&rows));
        let share = schedule.share(&rows);
        let most_tasks = rows.len().max(PARTIAL_ROOM * share.pieces.len());
        if rows.len() > 1 && !fits::<T>(entries.len(), most_tasks, width, &job.limits()) {
            let (front, back) = csr.halve(&rows);
            self.reduce_rows(job, front, out)?;
            return self.reduce_rows(job, back, out);
        }

        let result = job.scratch::<T>(rows.len() * width)?;
        let dispatches = self.passes(job, &rows, &result)?;
        job.compute(dispatches)?;
        let pitch = out.len() / csr.rows();
        job.download(&result, out, Region::rectangle(rows, self.columns.clone(), pitch))
    }

    fn passes(
        &self,
        job: &mut Job<'_>,
        rows: &Range<usize>,
        result: &DeviceBuffer,
    ) -> Result<Vec<Dispatch>> {
        let (csr, width) = (self.csr, self.columns.len());
        let schedule = csr.schedule();
        let entries = csr.entries(rows);
        let share = csr.schedule().share(rows);
        let span = Region::span(entries.clone());
        let owner = Some(&csr.owner);
        let columns = job.upload(&csr.columns, span, owner)?;
        let weights =
            csr.weights.as_ref().map(|weights| job.upload(weights, span, owner)).transpose()?;
        let from_entries = Source::Entries { columns: &columns, weights: weights.as_ref() };
        let partials = job.scratch::<u8>(share.pieces.len() * width * self.total.bytes())?;
        let in_pieces = entries.len().min(share.pieces.len() * PIECE);
        let passes = [
            Pass {
                tasks: (&schedule.short_rows, share.short_rows),
                team: self.teams.row,
                source: from_entries,
                entries: entries.len() - in_pieces,
                first_entry: entries.start,
                target: (result, T::DTYPE),
                first_row: rows.start,
            },
            Pass {
                tasks: (&schedule.pieces, share.pieces.clone()),
                team: self.teams.row,
                source: from_entries,
                entries: in_pieces,
                first_entry: entries.start,
                target: (&partials, self.total),
                first_row: share.pieces.start,
            },
            Pass {
                tasks: (&schedule.hubs, share.hubs),
                team: self.teams.hub,
                source: Source::Partials(&partials),
                entries: share.pieces.len(),
                first_entry: share.pieces.start,
                target: (result, T::DTYPE),
                first_row: rows.start,
            },
        ];
        let needed = passes.into_iter().filter(|pass| !pass.tasks.1.is_empty());
        needed.map(|pass| self.dispatch(job, pass)).collect()
    }

    fn dispatch(&self, job: &mut Job<'_>, pass: Pass<'_>) -> Result<Dispatch> {
        let (all_tasks, chosen) = pass.tasks;
        let tasks = job.upload(all_tasks, Region::span(chosen.clone()), Some(&self.csr.owner))?;
        // A binding that the shader will not read is filled with the tasks.
        let (x, columns, weights) = match pass.source {
            Source::Entries { columns, weights } => (self.x.clone(), Some(columns), weights),
            Source::Partials(partials) => {
                (Operand::stored(self.total, partials.clone()), None, None)
            }
        };
        let pack_len = self.teams.pack_len(self.columns.len());
        let packs = self.columns.len() / pack_len;
        let block = Some(CACHE_LINE_BYTES / pack_len / size_of::<T>())
            .filter(|&block| self.teams.is_blocked && packs.is_multiple_of(block))
            .unwrap_or(packs);
        let packed = |scalar: &str| {
            if pack_len > 1 { format!("vec{pack_len}<{scalar}>") } else { scalar.into() }
        };
        let own = [pass.target.0, &tasks, columns.unwrap_or(&tasks), weights.unwrap_or(&tasks)];
        let shader = if self.total == Dtype::F64 { x.shader.with_f64() } else { x.shader };
        let shader = shader
            .alias("Pack", packed("Real"))
            .alias("Total", self.total)
            .alias("Totals", packed("Total"))
            .alias("Output", packed(&pass.target.1.to_string()))
            .alias("Single", packed("f32"))
            .alias("Bits", packed("u32"))
            .number(
                "REDUCE",
                match self.reduce {
                    Reduce::Sum => 0,
                    Reduce::Mean => 1,
                    Reduce::Min => 2,
                    Reduce::Max => 3,
                },
            )
            .flag("WEIGHTED", weights.is_some())
            .flag("INDIRECT", columns.is_some())
            .number("THREADS", THREADS)
            .number("TEAM", pass.team);
        Ok(Dispatch::new(
            shader,
            (chosen.len() * packs).div_ceil(THREADS / pass.team),
            vec![chosen.len(), packs, block, pass.first_entry, pass.first_row, 1],
            own.into_iter().cloned().chain(x.buffers).collect(),
        )
        .costing(pass.entries * self.columns.len().max(NARROWEST_GATHER)))
    }
}
