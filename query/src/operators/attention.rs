//! Runs attention. Ragged vectors and NULL elements are left to the plain plan.

use std::sync::Arc;

use compute_bridge::graph::{Grouped, Joined, Keys, NO_CODE, join};
use compute_bridge::{Csr, FloatType, Matrix, Reduce, Sddmm, Spmm, with_float};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryFutureExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::fallback::Fallback;
use super::inputs::Whole;
use super::keys::KeyColumns;
use super::{Batches, Operator, Task};
use crate::exprs::{BoundExpr, RowSelection};
use crate::functions::softmax_in_place;
use crate::types::take;
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{OrFail, Packed, Tensors, dense_column, shared_buffer};

const NAME: &str = "attention";
/// Its rows in three tables while they are sorted, its score and its weight.
const BYTES_PER_MATCH: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AttentionSpec {
    /// For each end: the edges' keys, and its own.
    pub keys: Vec<[Vec<BoundExpr>; 2]>,
    pub vectors: [usize; 2],
    pub value: usize,
    pub score: BoundExpr,
    pub groups: Vec<BoundExpr>,
    pub fallback: Fallback,
}

/// The edges and both ends, and the row of each that each joined row has.
struct Triples<'a> {
    tables: &'a [RecordBatch],
    rows: [UInt32Array; 3],
}

impl Triples<'_> {
    fn evaluate(&self, bound: &BoundExpr, products: Option<&ArrayRef>) -> Result<ArrayRef> {
        let columns: Vec<_> = self
            .tables
            .iter()
            .zip(&self.rows)
            .flat_map(|(table, rows)| table.columns().iter().map(move |column| (column, rows)))
            .collect();
        bound.evaluate(self.rows[0].len(), |position| match columns.get(position) {
            Some((column, rows)) => take(column, rows),
            None => products
                .cloned()
                .ok_or_else(|| exec_datafusion_err!("only a score reads the inner product")),
        })
    }
}

impl AttentionSpec {
    fn compute(
        &self,
        task: &Task,
        inputs: &[Whole],
        memory: &MemoryReservation,
    ) -> Result<RecordBatch> {
        let tables = &Vec::from_iter(inputs.iter().map(|input| input.rows.clone()));
        let (triples, offsets) = task.engine.in_parallel(|| self.join_and_group(tables, memory))?;
        if triples.rows[0].is_empty() {
            return Ok(RecordBatch::new_empty(task.schema.clone()));
        }
        let vectors = [0, 1].map(|end| tables[1 + end].column(self.vectors[end]));
        let dtype = TensorType::widest(
            vectors.iter().filter_map(|column| TensorType::of(column.data_type())),
        );
        let products =
            with_float!(dtype, T => self.products::<T>(task, inputs, vectors, &triples, memory))?;
        let scores = triples.evaluate(&self.score, Some(&products))?;
        let scores = scores
            .as_primitive_opt::<Float64Type>()
            .ok_or_else(|| exec_datafusion_err!("a score is no DOUBLE"))?;

        let mut weights = scores.values().to_vec();
        let mut groups = Vec::new();
        let mut rest = &mut weights[..];
        groups.extend(offsets.windows(2).map(|group| {
            (
                group[0] as usize,
                rest.split_off_mut(..(group[1] - group[0]) as usize).unwrap_or_default(),
            )
        }));
        let normalise = |(start, own): (usize, &mut [f64])| {
            softmax_in_place(own, |at| scores.is_valid(start + at))
        };
        task.engine.bridge.in_parallel(|| groups.into_par_iter().for_each(normalise)).or_fail()?;

        let values = tables[2].column(self.value);
        let (packed, width) = regular::<f64>(values, memory)?;
        let mut columns = Vec::new();
        let mut kept = Vec::new();
        let mut ends = vec![0];
        for group in offsets.windows(2) {
            for entry in
                (group[0] as usize..group[1] as usize).filter(|&entry| scores.is_valid(entry))
            {
                if values.is_valid(triples.rows[2].value(entry) as usize) {
                    columns.push(triples.rows[2].value(entry));
                    kept.push(weights[entry]);
                }
            }
            ends.push(columns.len() as u32);
        }
        let nulls: NullBuffer = ends.windows(2).map(|group| group[0] < group[1]).collect();
        let csr = Csr::new(ends, columns, Some(kept), packed.rows).or_fail()?;
        let owner = inputs[2].owner(self.value, &packed.values);
        let x = Matrix::new(&packed.values, packed.rows, width).or_fail()?.owned_by(owner.as_ref());
        let sums = task.kernels.run(&task.engine, &Spmm::new(&csr, x, Reduce::Sum).or_fail()?)?;

        let first_rows = |rows: &UInt32Array| {
            offsets[..csr.rows()].iter().map(|&first| rows.value(first as usize)).collect()
        };
        let firsts = Triples { tables, rows: triples.rows.each_ref().map(first_rows) };
        let mut columns =
            self.groups.iter().map(|key| firsts.evaluate(key, None)).collect::<Result<Vec<_>>>()?;
        let shape = TensorType::of(task.schema.field(columns.len()).data_type())
            .map_or(Shape::Vector(None), |result| result.shape);
        columns.push(dense_column(
            TensorType { dtype: FloatType::F64, shape },
            Shape::Vector(width),
            csr.rows(),
            shared_buffer(sums),
            Some(nulls),
        )?);
        Ok(RecordBatch::try_new(task.schema.clone(), columns)?)
    }

    /// The joined rows group by group, and where each group starts. Runs on the current rayon pool.
    fn join_and_group<'a>(
        &self,
        tables: &'a [RecordBatch],
        memory: &MemoryReservation,
    ) -> Result<(Triples<'a>, Vec<u32>)> {
        let admit = |matches: usize| {
            memory
                .try_grow(matches * BYTES_PER_MATCH)
                .map_err(|cause| compute_bridge::Error::TooLarge(cause.message().into()))
        };
        let join_end = |end: usize, edges: &RowSelection| -> Result<Joined> {
            let keys = |side: usize, rows: &RowSelection| {
                self.keys[end][side].iter().map(|key| key.on(rows)).collect::<Result<Vec<_>>>()
            };
            let codes = KeyColumns::joined(&[
                keys(0, edges)?,
                keys(1, &RowSelection::all(tables[1 + end].clone()))?,
            ])?
            .codes(false)?
            .of_row;
            let (of_edges, of_nodes) = codes.split_at(edges.len());
            let [of_edges, of_nodes] = [of_edges, of_nodes].map(|codes| Keys {
                len: codes.len(),
                at: |row: usize| (codes[row] != NO_CODE).then(|| i64::from(codes[row])),
            });
            join(of_edges, of_nodes, false, admit).or_fail()
        };
        let edges = RowSelection::all(tables[0].clone());
        let first = join_end(0, &edges)?.matches;
        let second = join_end(1, &edges.only(first.edges.iter().map(|&edge| edge as usize)))?;
        let triples = |pairs: &[u32], nodes: &[u32]| {
            let through = |rows: &[u32]| {
                UInt32Array::from(
                    pairs.par_iter().map(|&pair| rows[pair as usize]).collect::<Vec<_>>(),
                )
            };
            Triples {
                tables,
                rows: [through(&first.edges), through(&first.nodes), nodes.to_vec().into()],
            }
        };
        let unsorted = triples(&second.matches.edges, &second.matches.nodes);
        let keys =
            self.groups.iter().map(|key| unsorted.evaluate(key, None)).collect::<Result<_>>()?;
        let codes = KeyColumns::joined(&[keys])?.codes(true)?.of_row;
        let Grouped { offsets, matches } = second.group(|position| i64::from(codes[position]));
        Ok((triples(&matches.edges, &matches.nodes), offsets))
    }

    fn products<T: Real>(
        &self,
        task: &Task,
        inputs: &[Whole],
        vectors: [&ArrayRef; 2],
        triples: &Triples<'_>,
        memory: &MemoryReservation,
    ) -> Result<ArrayRef> {
        let packed = [regular::<T>(vectors[0], memory)?, regular::<T>(vectors[1], memory)?];
        let owners =
            [0, 1].map(|end| inputs[1 + end].owner(self.vectors[end], &packed[end].0.values));
        let [a, b] = [0, 1].map(|end| {
            Matrix::new(&packed[end].0.values, packed[end].0.rows, packed[end].1)
                .map(|matrix| matrix.owned_by(owners[end].as_ref()))
        });
        let rows = [1, 2].map(|table| &triples.rows[table].values()[..]);
        let products = task
            .kernels
            .run(&task.engine, &Sddmm::new([a.or_fail()?, b.or_fail()?], rows).or_fail()?)?;
        let has_both =
            |pair: usize| (0..2).all(|end| vectors[end].is_valid(rows[end][pair] as usize));
        let nulls = vectors
            .iter()
            .any(|column| column.null_count() > 0)
            .then(|| (0..products.len()).map(has_both).collect());
        Ok(Arc::new(Float64Array::new(shared_buffer(products), nulls)))
    }
}

/// With their length, if every value is a NULL or a sound vector of that length.
fn regular<T: Real>(column: &ArrayRef, memory: &MemoryReservation) -> Result<(Packed<T>, usize)> {
    let Some(TensorType { shape: Shape::Vector(fixed), .. }) = TensorType::of(column.data_type())
    else {
        return exec_err!("{NAME} takes vectors");
    };
    let tensors = Tensors::<T>::new(NAME, column)?;
    let width = fixed.unwrap_or_else(|| tensors.runs_of_one_length()[0].1);
    let packed = tensors.packed(width, memory)?;
    if packed.nulls.len() > column.null_count() {
        exec_err!("{NAME}: a vector is of another length, or has a NULL element")
    } else {
        Ok((packed, width))
    }
}

impl Operator for AttentionSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let (spec, own) = (self.clone(), task.clone());
        let lowered = async move {
            let memory = Arc::new(own.engine.memory.open_account());
            let mut tables = Vec::new();
            for input in 0..own.inputs.len() {
                tables.push(own.whole(input, &memory).await?);
            }
            let rows = own.compute(move |task| spec.compute(task, &tables, &memory)).await?;
            Ok(futures::stream::iter([Ok(rows)]).boxed())
        };
        let or_fallback = move |failure| std::future::ready(self.fallback.run(failure, &task));
        lowered.or_else(or_fallback).try_flatten_stream().boxed()
    }
}
