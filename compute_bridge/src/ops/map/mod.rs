//! A fused stage: gathers, element-wise functions, products of small matrices, and at most one
//! reduction or elimination for each row.

mod cpu;
mod formula;
mod gpu;
mod matrices;
mod registration;
mod wgsl;

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

pub(crate) use self::cpu::Scratch;
pub(crate) use self::formula::{Formula, Term, TermKind};
pub(super) use self::registration::REGISTRATION;
use super::op::{Kernel, Op, Work};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Dense, Dtype, Element, Input, OnGpu, Owner, Result, graph, tiles};

/// Fewer values than this are not worth handing to another thread.
const TASK_VALUES: usize = 1 << 16;
/// In place of the cosine of a vector of zeros, which has none.
pub const NO_COSINE: f64 = -1.0;

/// A matrix, and which of its rows each row of the stage reads.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source<'a> {
    pub matrix: Dense<'a>,
    /// Without them it is the row of the same number, or the only row.
    pub index: Option<(&'a [u32], &'a Owner)>,
}

impl Source<'_> {
    pub fn is_aligned(&self) -> bool {
        self.index.is_none() && self.matrix.rows() > 1
    }

    /// For `rows` of the stage, which lie in one segment.
    pub fn band(&self, rows: &Range<usize>) -> Self {
        match self.index {
            Some((index, owner)) => Self { index: Some((&index[rows.clone()], owner)), ..*self },
            None => Self { matrix: self.matrix.band(rows), index: None },
        }
    }

    pub fn seams(&self) -> Vec<usize> {
        if self.is_aligned() { self.matrix.seams() } else { Vec::new() }
    }
}

/// A formula for each of `rows`, in the arithmetic of `T`.
///
/// Shaders check no bounds, so whoever makes one has checked that all widths and indexes fit.
pub(crate) struct Map<'a, T> {
    pub formula: &'a Formula,
    pub sources: Vec<Source<'a>>,
    pub rows: usize,
    /// See [`Program::is_relaxed`](crate::Program::is_relaxed).
    pub is_relaxed: bool,
    arithmetic: PhantomData<T>,
}

impl<'a, T: Element> Map<'a, T> {
    pub fn new(formula: &'a Formula, sources: Vec<Source<'a>>, rows: usize) -> Self {
        Self { formula, sources, rows, is_relaxed: false, arithmetic: PhantomData }
    }

    pub fn relaxed(self, is_relaxed: bool) -> Self {
        Self { is_relaxed, ..self }
    }

    pub fn width(&self) -> usize {
        self.formula.roots()[0].width
    }

    fn result_dtype(&self) -> Dtype {
        match self.formula {
            Formula::Row(function, _) if function.is_position() => Dtype::U32,
            Formula::Distance(..) => Dtype::F64,
            _ => T::DTYPE,
        }
    }

    fn words_per_row(&self) -> usize {
        self.formula.result_width() * self.result_dtype().bytes() / size_of::<u32>()
    }
}

impl<T: Element> Op for &Map<'_, T> {
    /// The bits of the result. As floats they would lose the sign of a zero on their way from the GPU.
    type Output = u32;
    type Variant = ();

    const NAME: &'static str = "map";
    const DTYPE: Dtype = T::DTYPE;
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("map_rayon", "map_generated");
    const SHADERS: &'static [&'static str] = wgsl::SHADERS;

    fn shape(&self) -> String {
        self.formula.describe(&|number| {
            let Source { matrix, index } = self.sources[number];
            let gathered = index.map_or(String::new(), |(index, _)| format!("{} of ", index.len()));
            format!("{gathered}[{}, {}]", matrix.rows(), matrix.columns())
        })
    }

    fn output_len(&self) -> usize {
        self.rows * self.words_per_row()
    }

    fn work(&self) -> Work {
        // About what an exponential costs in additions.
        let cost = |on_gpu| if on_gpu == OnGpu::Approximate { 40 } else { 1 };
        let functions = self.formula.functions().map(|(it, width)| width * cost(it.wgsl().1));
        let flops = self.width() + functions.sum::<usize>() + 2 * self.formula.multiplications();
        let read = self.sources.iter().filter(|it| it.index.is_some() || it.is_aligned());
        let bytes = read.map(|it| it.matrix.row_bytes()).sum::<usize>() + 4 * self.words_per_row();
        let is_gather = self.sources.iter().any(|source| source.index.is_some());
        Work {
            family: if is_gather { "gathered" } else { "in order" },
            flops: self.rows as f64 * flops as f64,
            bytes: self.rows as f64 * bytes as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let indexes = self.sources.iter().filter_map(|source| source.index);
        let indexes = indexes.map(|(index, owner)| Input::new(index, Some(owner)));
        self.sources.iter().map(|source| source.matrix.input()).chain(indexes).collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.obstacle(limits).map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.rows <= self.block_rows(limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u32]) {
        let seams = self.sources.iter().flat_map(Source::seams);
        let tiles = tiles(0..self.rows, TASK_VALUES.div_ceil(self.width()), seams);
        let outs = graph::pieces(out, tiles.iter().map(|rows| rows.len() * self.words_per_row()));
        tiles.par_iter().zip(outs).for_each_init(Scratch::default, |scratch, (rows, out)| {
            let sources = self.sources.iter().map(|source| source.band(rows)).collect();
            throttle.chunk(|| {
                Map::<T>::new(self.formula, sources, rows.len()).compute_alone(scratch, out)
            });
        });
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
        self.compute_on_gpu(job, out)
    }
}
