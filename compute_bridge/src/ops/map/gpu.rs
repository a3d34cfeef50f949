//! A fused stage on the GPU, in blocks of rows.

use std::ops::Range;

use super::wgsl::{LANES, THREADS};
use super::{Formula, Map, Source};
use crate::backend::{DeviceBuffer, Dispatch, Job, Limits, Region};
use crate::tensor::{Dtype, Element, FloatType, OnGpu, Result, RowFunction, steps, with_matrix};

/// The passes of the slowest reduction over a row.
const MOST_PASSES: usize = 4;

impl<T: Element> Map<'_, T> {
    /// Whether it divides or takes a root in f64.
    fn divides(&self) -> bool {
        use crate::tensor::Metric::{Cosine, L2};
        use RowFunction::{Mean, Norm};
        matches!(
            self.formula,
            Formula::Row(Norm | Mean, _) | Formula::Distance(L2 | Cosine, _) | Formula::Solve(_)
        ) || self.has(OnGpu::ThroughF64)
    }

    fn has(&self, accuracy: OnGpu) -> bool {
        self.formula.functions().any(|(function, _)| function.wgsl().1 == accuracy)
    }

    pub(super) fn needs_f64(&self) -> bool {
        let rounds_once = self.divides()
            || self.has(OnGpu::Approximate)
            || matches!(self.formula, Formula::Row(RowFunction::Sum, _));
        T::DTYPE == Dtype::F64
            || (rounds_once && !self.is_relaxed)
            || matches!(self.formula, Formula::Distance(..))
            || self.sources.iter().any(|source| source.matrix.float() == FloatType::F64)
    }

    pub fn buffer_bytes(&self, limits: &Limits) -> usize {
        let indexes = self.sources.iter().filter(|source| source.index.is_some()).count();
        limits.buffer_bytes(1 + self.sources.len() + indexes)
    }

    pub(super) fn block_rows(&self, limits: &Limits) -> usize {
        let aligned = self.sources.iter().filter(|source| source.is_aligned());
        let widest = aligned
            .map(|source| source.matrix.row_bytes())
            .fold(4 * self.words_per_row(), usize::max);
        // Threads are numbered with u32.
        (self.buffer_bytes(limits) / widest).min(u32::MAX as usize / LANES - THREADS)
    }

    pub fn obstacle(&self, limits: &Limits) -> Option<&'static str> {
        let is_too_large = |source: &Source<'_>| {
            !source.is_aligned()
                && source.matrix.rows() * source.matrix.row_bytes() > self.buffer_bytes(limits)
        };
        if self.needs_f64() && !limits.has_f64 {
            Some("the GPU has no f64")
        } else if self.divides() && !limits.divides_exactly && !self.is_relaxed {
            Some("the GPU does not divide exactly")
        } else if T::DTYPE == Dtype::F64 && self.has(OnGpu::Approximate) && !self.is_relaxed {
            Some("the GPU has no exp or ln for f64")
        } else if self.block_rows(limits) == 0 || self.sources.iter().any(is_too_large) {
            Some("an operand exceeds the GPU's buffers")
        } else {
            match self.formula {
                Formula::Each(term) => {
                    limits.loop_obstacle(self.formula.multiplications() / term.width)
                }
                // Each row of the cells is padded by one, and a few words go beside them.
                Formula::Solve([a, b]) => ((a.width + b.width + a.width.isqrt() + 2)
                    * size_of::<f64>()
                    > limits.workgroup_memory_bytes)
                    .then_some("the GPU has too little workgroup memory"),
                _ => limits
                    .loop_obstacle(MOST_PASSES * (self.width() + self.formula.multiplications())),
            }
        }
    }

    /// What the generated code binds, for `rows`.
    pub fn upload(&self, job: &mut Job<'_>, rows: &Range<usize>) -> Result<Vec<DeviceBuffer>> {
        let mut buffers = Vec::new();
        for source in &self.sources {
            let needed = if source.is_aligned() { rows.clone() } else { 0..source.matrix.rows() };
            buffers.push(
                with_matrix!(source.matrix, it => job.upload_block(&it, needed, 0..it.columns))?,
            );
            if let Some((index, owner)) = source.index {
                buffers.push(job.upload(index, Region::span(rows.clone()), Some(owner))?);
            }
        }
        Ok(buffers)
    }

    pub(super) fn compute_on_gpu(&self, job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        let (shader, words) = (self.shader(), self.words_per_row());
        let cost = self.width() * self.formula.terms().len() + self.formula.multiplications();
        for rows in steps(self.rows, self.block_rows(&job.limits())) {
            let result = job.scratch::<u32>(rows.len() * words)?;
            let buffers = [vec![result.clone()], self.upload(job, &rows)?].concat();
            let workgroups = match self.formula {
                Formula::Solve(_) => rows.len(),
                _ => (rows.len() * self.threads_per_row()).div_ceil(THREADS),
            };
            let dispatch = Dispatch::new(shader.clone(), workgroups, vec![rows.len(), 1], buffers);
            job.compute(vec![dispatch.costing(rows.len() * cost)])?;
            job.download(&result, out, Region::span(rows.start * words..rows.end * words))?;
        }
        Ok(())
    }
}
