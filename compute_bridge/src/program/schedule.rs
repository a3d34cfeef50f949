//! A program with its inputs, fused into steps that each become an operation.

use std::ops::Range;
use std::time::Duration;

use super::fusion::{Kernel, Load, Step, fuse};
use super::gathers::hoist;
use super::node::{Node, Program, Value};
use super::shapes::Shape;
use super::stages::{StageUser, Stages};
use crate::backend::Throttle;
use crate::ops::map::{Map, Source};
use crate::ops::{Gathered, Gemm, GroupGram, GroupSummary, GroupedGemm, Scatter, Spmm};
use crate::tensor::{Data, Dense, Element, Error, Matrix, Result, RowIndex, with_float};

pub(crate) struct Schedule<'a> {
    program: Program,
    data: &'a [Data<'a>],
    outputs: Vec<Value>,
    pub(super) shapes: Vec<Shape>,
    pub(super) steps: Vec<Step>,
}

impl<'a> Schedule<'a> {
    pub fn new(program: &Program, data: &'a [Data<'a>], outputs: &[Value]) -> Result<Self> {
        // A tape hoists before it differentiates.
        let (program, outputs) = match program.is_relaxed {
            true => (program.clone(), outputs.to_vec()),
            false => hoist(program, &program.shapes(data, outputs)?, outputs),
        };
        let shapes = program.shapes(data, &outputs)?;
        let steps = fuse(&program, &shapes, &outputs);
        Ok(Self { program, data, outputs, shapes, steps })
    }

    /// For each output, the stage that computes it, and its shape.
    pub fn outputs(&self) -> impl Iterator<Item = (usize, Shape)> {
        let stage = |value| self.steps.partition_point(|step| step.result.0 < value);
        self.outputs.iter().map(move |output| (stage(output.0), self.shapes[output.0]))
    }

    /// The stage that leaves `value` in memory, unless it is an input.
    pub(super) fn stage_of(&self, value: Value) -> Option<usize> {
        if let Some(whole) = self.reshaped_from(value) {
            return self.stage_of(whole);
        }
        let stage = self.steps.binary_search_by_key(&value.0, |step| step.result.0).ok();
        stage.filter(|_| !self.program.nodes[value.0].operands().is_empty())
    }

    pub(super) fn reshaped_from(&self, value: Value) -> Option<Value> {
        if let Node::Reshape(whole, _) = self.program.nodes[value.0] { Some(whole) } else { None }
    }

    /// For each stage, whether its value is among `nodes`.
    pub fn stages_among(&self, nodes: &[bool]) -> Vec<bool> {
        self.steps.iter().map(|step| nodes[step.result.0]).collect()
    }

    /// `value` where it lies: among the inputs, or in `results`.
    pub(super) fn dense<'r>(&'r self, value: Value, results: &[&'r [u8]]) -> Result<Dense<'r>> {
        let shape = self.shapes[value.0];
        if let Some(whole) = self.reshaped_from(value) {
            return self.dense(whole, results)?.reshaped(shape.width);
        }
        match (self.stage_of(value), &self.program.nodes[value.0]) {
            (Some(stage), _) => {
                let bytes = results[stage];
                Dense::of_bytes(
                    shape.dtype.as_float()?,
                    bytes,
                    bytes.len() / shape.row_bytes(),
                    shape.width,
                )
            }
            (None, Node::Vectors(number) | Node::Scalars(number)) => match self.data[*number] {
                Data::Dense(dense) => Ok(dense),
                _ => Err(unchecked()),
            },
            _ => Err(unchecked()),
        }
    }

    pub(super) fn source<'r>(
        &'r self,
        (value, index): Load,
        results: &[&'r [u8]],
    ) -> Result<Source<'r>> {
        let Gathered { matrix, index } = self.gathered((value, index), results)?;
        Ok(Source { matrix, index: index.map(|it| (&it.rows[..], &it.owner)) })
    }

    fn gathered<'r>(&'r self, (value, index): Load, results: &[&'r [u8]]) -> Result<Gathered<'r>> {
        let index = index.map(|number| self.index(number)).transpose()?;
        Ok(Gathered { matrix: self.dense(value, results)?, index })
    }

    pub(super) fn index(&self, number: usize) -> Result<&'a RowIndex> {
        if let Data::Index(index) = self.data[number] { Ok(index) } else { Err(unchecked()) }
    }
}

pub(super) fn product<'a, T: Element>(
    [a, b]: [Dense<'a>; 2],
    is_transposed: bool,
) -> Result<Gemm<'a, T>> {
    let b = typed(b)?;
    Gemm::new(typed(a)?, if is_transposed { b.transposed() } else { b }).map(Gemm::in_program)
}

pub(super) fn grouped_product<'a, T: Element>(
    [rows, stack]: [Dense<'a>; 2],
    is_transposed: bool,
    index: &'a RowIndex,
) -> Result<GroupedGemm<'a, T>> {
    let height = stack.rows() / index.source_rows;
    if stack.seams().iter().any(|seam| seam % height > 0) {
        return Err(unchecked());
    }
    Ok(GroupedGemm {
        rows: typed(rows)?,
        stack: typed(stack)?,
        height,
        is_transposed,
        index: &index.rows,
    })
}

/// Evaluates an expression with the sparse matrix that some [`Data`] is.
macro_rules! with_sparse {
    ($data:expr, $csr:ident => $body:expr) => {
        match $data {
            Data::SparseF32($csr) => $body,
            Data::SparseF64($csr) => $body,
            Data::Dense(_) | Data::Index(_) => Err(unchecked()),
        }
    };
}

fn typed<T: Element>(dense: Dense<'_>) -> Result<Matrix<'_, T>> {
    T::matrix_of(dense).ok_or_else(unchecked)
}

fn unchecked() -> Error {
    Error::Invalid("a program does not fit the shapes that were checked".into())
}

impl Stages for Schedule<'_> {
    fn len(&self) -> usize {
        self.steps.len()
    }

    fn lend(&self, index: usize, results: &[&[u8]], user: &mut StageUser<'_>) -> Result<()> {
        let Step { result, float, kernel } = &self.steps[index];
        let dense = |value: Value| self.dense(value, results);
        let sources = |loads: &[Load]| {
            loads.iter().map(|&load| self.source(load, results)).collect::<Result<_>>()
        };
        let is_relaxed = self.program.is_relaxed;
        match *kernel {
            Kernel::Map(ref formula, ref loads) => with_float!(float, T => {
                user(&&Map::<T>::new(formula, sources(loads)?, self.shapes[result.0].rows).relaxed(is_relaxed))
            }),
            Kernel::Product([a, b], is_transposed) => {
                with_float!(float, T => user(&product::<T>([dense(a)?, dense(b)?], is_transposed)?.resident(is_relaxed)))
            }
            Kernel::Cross([a, b]) => with_float!(float, T => {
                user(&Gemm::new(typed::<T>(dense(a)?)?.transposed(), typed(dense(b)?)?)?.resident(is_relaxed))
            }),
            Kernel::Scatter(reduce, ref formula, ref loads, index) => {
                let index = self.index(index)?;
                let (rows, sources) = (index.rows.len(), sources(loads)?);
                with_sparse!(index.inverse(*float), groups => {
                    user(&Scatter::new(&Map::new(formula, sources, rows).relaxed(is_relaxed), groups, reduce))
                })
            }
            Kernel::Reduce(reduce, source, sparse) => with_sparse!(self.data[sparse], csr => {
                user(&Spmm::new(csr, typed(dense(source)?)?, reduce)?.relaxed(is_relaxed))
            }),
            Kernel::GroupCross([x, y], is_mean, sparse) => with_sparse!(self.data[sparse], csr => {
                let summary = GroupSummary::Products(self.gathered(y, results)?, is_mean);
                user(&GroupGram::new(csr, self.gathered(x, results)?, summary)?)
            }),
            Kernel::GroupedProduct([a, b], is_transposed, index) => with_float!(float, T => {
                user(&grouped_product::<T>([dense(a)?, dense(b)?], is_transposed, self.index(index)?)?)
            }),
        }
    }

    fn reads(&self, index: usize) -> Vec<usize> {
        self.steps[index]
            .reads()
            .into_iter()
            .filter_map(|(value, _)| self.stage_of(value))
            .collect()
    }

    fn is_output(&self, index: usize) -> bool {
        self.outputs.contains(&self.steps[index].result)
    }

    fn pipeline_end(&self, first: usize, threads: usize) -> usize {
        self.end_of_tiled(first, threads)
    }

    fn run_pipeline(
        &self,
        stages: Range<usize>,
        results: &[&[u8]],
        outs: Vec<Option<&mut [u8]>>,
        throttle: &Throttle<'_>,
    ) -> Result<Vec<Duration>> {
        self.run_tiled(stages, results, outs, throttle)
    }
}
