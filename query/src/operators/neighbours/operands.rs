//! The CSR and the dense matrix whose product is one aggregate.

use std::any::Any;
use std::sync::Arc;

use compute_bridge::graph::NO_NODE;
use compute_bridge::{Csr, FloatType, Owner, with_float};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::rows::{Rows, chunks};
use crate::exprs::{BoundExpr, CHUNK_ROWS};
use crate::operators::inputs::Whole;
use crate::runtime::Engine;
use crate::types::tensor::{Real, Shape};
use crate::types::{OrFail, Tensors};

const READER: &str = "neighbourhood aggregation";
/// In place of a row of the dense matrix: the term is NULL or filtered out, and aggregates skip it.
const SKIPPED: u32 = u32::MAX;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OperandSpec {
    pub feature: BoundExpr,
    pub weight: Option<BoundExpr>,
    pub filter: Option<BoundExpr>,
    pub dtype: FloatType,
}

pub(super) struct Operands<T: Real> {
    pub csr: Csr<T>,
    /// `None` if another aggregation's kernel makes it.
    pub dense: Option<Dense<T>>,
    /// The groups whose terms were all skipped, and whose aggregate is NULL.
    pub empty_groups: Option<NullBuffer>,
}

pub(super) struct Dense<T: Real> {
    pub values: ScalarBuffer<T>,
    pub rows: usize,
    pub shape: Shape,
    pub owner: Owner,
    /// The stored chunks that `values` joins, which may be on the device already.
    pub parts: Vec<(ScalarBuffer<T>, Owner)>,
}

impl OperandSpec {
    /// `None` if the features do not form a matrix. They may still be fine group by group.
    pub(super) fn build(
        &self,
        engine: &Engine,
        graph: &Graph,
        nodes: &Whole,
        memory: &MemoryReservation,
    ) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        with_float!(self.dtype, T => self.build_as::<T>(engine, graph, nodes, memory))
    }

    fn build_as<T: Real>(
        &self,
        engine: &Engine,
        graph: &Graph,
        nodes: &Whole,
        memory: &MemoryReservation,
    ) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let Some(Features { values, rows, shape, row_of_node }) =
            Features::<T>::new(&self.feature, graph)?
        else {
            return Ok(None);
        };
        // Positions count the edges' columns first.
        let column = self.feature.as_column().filter(|_| rows == graph.tables.nodes.num_rows());
        let column = column.map(|position| position - graph.tables.edges.num_columns());
        if column.is_none() {
            memory.try_grow(size_of_val(&values[..]))?;
        }
        let parts = column.and_then(|column| nodes.stored_parts(column)).unwrap_or_default();
        let owner = column.and_then(|it| nodes.owner(it, &values)).unwrap_or_else(|| Arc::new(()));
        let dense = Some(Dense { values, rows, shape, owner, parts });
        let operands = engine.in_parallel(|| self.entries(graph, &row_of_node, rows, memory))?;
        Ok(Some(Box::new(Operands { dense, ..operands })))
    }

    /// For vectors that are not there yet: one for each node, though some may be NULL.
    pub(super) fn build_fed(
        &self,
        engine: &Engine,
        graph: &Graph,
        nulls: Option<NullBuffer>,
        memory: &MemoryReservation,
    ) -> Result<Box<dyn Any + Send + Sync>> {
        let rows = graph.tables.nodes.num_rows();
        let row = |node| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(node)) {
                SKIPPED
            } else {
                node as u32
            }
        };
        let row_of_node: Vec<_> = (0..rows).map(row).chain([SKIPPED]).collect();
        with_float!(self.dtype, T => {
            let build = || self.entries::<T>(graph, &row_of_node, rows, memory);
            Ok(Box::new(engine.in_parallel(build)?))
        })
    }

    /// The sparse matrix, for a dense one of `rows`.
    fn entries<T: Real>(
        &self,
        graph: &Graph,
        row_of_node: &[u32],
        rows: usize,
        memory: &MemoryReservation,
    ) -> Result<Operands<T>> {
        memory.try_grow(graph.grouped.matches.edges.len() * (size_of::<u32>() + size_of::<T>()))?;
        let matches = &graph.grouped.matches;
        let row_of = |&node: &u32| row_of_node[(node as usize).min(row_of_node.len() - 1)];
        let mut columns: Vec<u32> = matches.nodes.par_iter().map(row_of).collect();
        let ranges = chunks(columns.len());
        if let Some(filter) = &self.filter {
            columns.par_chunks_mut(CHUNK_ROWS).zip(&ranges).try_for_each(
                |(columns, range)| -> Result<()> {
                    let verdicts =
                        graph.tables.evaluate(filter, &Rows::Joined(matches, range.clone()))?;
                    let refused = columns
                        .iter_mut()
                        .zip(verdicts.as_boolean())
                        .filter(|(_, verdict)| *verdict != Some(true));
                    refused.for_each(|(column, _)| *column = SKIPPED);
                    Ok(())
                },
            )?;
        }
        let mut weights = None;
        if let Some(weight) = &self.weight {
            let slots = weights.insert(vec![T::zero(); columns.len()]).par_chunks_mut(CHUNK_ROWS);
            slots.zip(columns.par_chunks_mut(CHUNK_ROWS)).zip(&ranges).try_for_each(
                |((slots, columns), range)| -> Result<()> {
                    let values = Tensors::<T>::new(
                        READER,
                        &graph.tables.evaluate(weight, &Rows::Joined(matches, range.clone()))?,
                    )?;
                    for (row, (slot, column)) in slots.iter_mut().zip(columns).enumerate() {
                        match values.get(row)? {
                            Some(weight) => *slot = weight.values[0],
                            None => *column = SKIPPED,
                        }
                    }
                    Ok(())
                },
            )?;
        }

        let mut offsets = graph.grouped.offsets.clone();
        let mut empty_groups = None;
        if columns.contains(&SKIPPED) {
            drop_skipped(&mut offsets, &mut columns, weights.as_mut());
            empty_groups = Some(offsets.windows(2).map(|group| group[0] < group[1]).collect());
        }
        if let Some(weights) = &mut weights {
            order_parallel_edges(&offsets, &columns, weights);
        }
        Ok(Operands {
            csr: Csr::new(offsets, columns, weights, rows).or_fail()?,
            dense: None,
            empty_groups,
        })
    }
}

/// The dense matrix.
struct Features<T: Real> {
    values: ScalarBuffer<T>,
    rows: usize,
    shape: Shape,
    /// For each node, and last for [`NO_NODE`], its row of the matrix or [`SKIPPED`].
    row_of_node: Vec<u32>,
}

impl<T: Real> Features<T> {
    fn new(feature: &BoundExpr, graph: &Graph) -> Result<Option<Self>> {
        let node_count = graph.tables.nodes.num_rows();
        let all_nodes = Vec::from_iter(0..node_count as u32);
        // Reading a column cannot fail, so a regular one is used in place, needed rows or not.
        if feature.as_column().is_some() {
            let column = Tensors::new(
                READER,
                &graph.tables.evaluate(feature, &Rows::Range(0..node_count))?,
            )?;
            if let Some(features) = Self::of(&column, &all_nodes, node_count) {
                return Ok(Some(features));
            }
        }
        let mut is_joined = vec![false; node_count + 1];
        graph
            .grouped
            .matches
            .nodes
            .iter()
            .for_each(|&node| is_joined[(node as usize).min(node_count)] = true);
        let joined: Vec<u32> = all_nodes
            .iter()
            .copied()
            .chain([NO_NODE])
            .zip(is_joined)
            .filter_map(|(node, is)| is.then_some(node))
            .collect();
        let rows =
            if joined == all_nodes { Rows::Range(0..node_count) } else { Rows::Nodes(&joined) };
        Ok(Self::of(
            &Tensors::new(READER, &graph.tables.evaluate(feature, &rows)?)?,
            &joined,
            node_count,
        ))
    }

    /// From the `tensors` of `nodes`, unless they have faults or differ in shape.
    fn of(tensors: &Tensors<T>, nodes: &[u32], node_count: usize) -> Option<Self> {
        let mut row_of_node = vec![SKIPPED; node_count + 1];
        let mut gathered = Vec::new();
        let mut common_shape = None;
        let mut rows = 0;
        for (position, &node) in nodes.iter().enumerate() {
            let Some(tensor) = tensors.get(position).ok()? else { continue };
            if *common_shape.get_or_insert(tensor.shape) != tensor.shape {
                return None;
            }
            if tensors.dense().is_none() {
                gathered.extend_from_slice(tensor.values);
            }
            row_of_node[(node as usize).min(node_count)] = rows as u32;
            rows += 1;
        }
        let values = tensors.dense().map_or_else(|| gathered.into(), |(_, values)| values.clone());
        Some(Self { values, rows, shape: common_shape?, row_of_node })
    }
}

fn drop_skipped<T>(offsets: &mut [u32], columns: &mut Vec<u32>, weights: Option<&mut Vec<T>>) {
    let (mut start, mut kept) = (0, 0);
    for offset in offsets {
        kept += columns[start..*offset as usize].iter().filter(|&&column| column != SKIPPED).count()
            as u32;
        (start, *offset) = (*offset as usize, kept);
    }
    if let Some(weights) = weights {
        let mut columns = columns.iter();
        weights.retain(|_| columns.next() != Some(&SKIPPED));
    }
    columns.retain(|&column| column != SKIPPED);
}

/// Edges between the same two nodes arrive in any order. Sorted, they always sum to the same bits.
fn order_parallel_edges<T: Real>(offsets: &[u32], columns: &[u32], mut weights: &mut [T]) {
    for group in offsets.windows(2) {
        for run in columns[group[0] as usize..group[1] as usize].chunk_by(|a, b| a == b) {
            if let Some(run @ [_, _, ..]) = weights.split_off_mut(..run.len()) {
                run.sort_unstable_by(|a, b| a.widened().total_cmp(&b.widened()));
            }
        }
    }
}
