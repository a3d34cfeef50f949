//! Reduces the rows of a formula by group, and computes each row as it is read.
//!
//! It is the derivative of a gather. A group takes its rows in a fixed order, so the bits never vary.

mod cpu;
mod registration;

pub(super) use self::registration::REGISTRATION;
use super::map::{Map, Source};
use super::op::{Kernel, Op, Work};
use super::spmm::{OPERAND_BINDING, Operand, REDUCE_WGSL, Reduce, fits_whole, reduce_computed};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Csr, Element, FUNCTIONS_WGSL, Input, RANDOM_WGSL, Result};

/// The shader has a copy of the formula for each value that a thread has in flight.
const MOST_PACKED_TERMS: usize = 12;

#[derive(Clone, Copy)]
pub(crate) struct Scatter<'a, T> {
    /// Its formula is element by element.
    rows: &'a Map<'a, T>,
    /// It has no weights, and a column for each of the rows.
    groups: &'a Csr<T>,
    reduce: Reduce,
}

impl<'a, T> Scatter<'a, T> {
    pub fn new(rows: &'a Map<'a, T>, groups: &'a Csr<T>, reduce: Reduce) -> Self {
        Self { rows, groups, reduce }
    }
}

impl<T: Element> Op for Scatter<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "scatter";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("scatter_rayon", "scatter_generated");

    fn shape(&self) -> String {
        format!("{} into [{}, {}]", self.rows.shape(), self.groups.rows(), self.rows.width())
    }

    fn output_len(&self) -> usize {
        self.groups.rows() * self.rows.width()
    }

    fn work(&self) -> Work {
        let work = self.rows.work();
        Work {
            family: "any",
            bytes: work.bytes + (self.output_len() * size_of::<T>()) as f64,
            ..work
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.rows.inputs().into_iter().chain(self.groups.inputs()).collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        // Any group may read any row, so nothing can be cut into blocks.
        let bytes = |it: &Source<'_>| it.matrix.rows() * it.matrix.row_bytes();
        let fits = self.rows.sources.iter().all(|it| bytes(it) <= self.rows.buffer_bytes(limits))
            && fits_whole(self.groups, self.rows.width(), limits);
        let too_large = (!fits).then_some("an operand exceeds the GPU's buffers");
        too_large.or_else(|| self.rows.obstacle(limits)).map(String::from)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        self.reduce_groups(throttle, 0..self.groups.rows(), out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        let buffers = self.rows.upload(job, &(0..self.rows.rows))?;
        let shader =
            self.rows.with_hooks(&[FUNCTIONS_WGSL, RANDOM_WGSL, REDUCE_WGSL], OPERAND_BINDING);
        let operand = |len: usize| {
            let values =
                Vec::from_iter((0..len).map(|at| format!("first(row, {len}u * pack + {at}u)")));
            let code = format!(
                "fn operand(row: u32, pack: u32) -> Pack {{ return Pack({}); }}\n",
                values.join(", ")
            );
            Operand { shader: shader.code(&code), buffers }
        };
        let widest_pack = if self.rows.formula.terms().len() <= MOST_PACKED_TERMS { 4 } else { 1 };
        reduce_computed(job, (self.groups, self.reduce), widest_pack, operand, out)
    }
}
