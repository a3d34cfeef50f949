//! The CSR and the dense matrix whose product is one aggregate.

use std::fmt::Debug;
use std::sync::Arc;

use compute_bridge::graph::NO_NODE;
use compute_bridge::{Csr, Matrix, Owner, Placement, Reduce, Spmm};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use rayon::prelude::*;

use super::formula::{CHUNK_ROWS, Formula, Rows, chunks};
use super::graph::Graph;
use super::pattern::Term;
use super::sides::Sides;
use crate::engine::{Engine, OrFail};
use crate::lowering::exec::Compiler;
use crate::tensor::{Real, Shape, TensorType, Tensors, dense_column, shared_buffer, with_real};

const READER: &str = "neighbourhood aggregation";
/// In place of a row of the dense matrix: the term is NULL or filtered out, and aggregates skip it.
const SKIPPED: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct OperandRecipe {
    feature: Formula,
    weight: Option<Formula>,
    filter: Option<Formula>,
    result: TensorType,
}

/// Operands of either precision.
pub(super) trait Operands: Debug + Send + Sync {
    fn multiply(&self, engine: &Engine, reduce: Reduce, placement: Placement) -> Result<ArrayRef>;

    fn bytes(&self) -> usize;
}

impl OperandRecipe {
    pub fn new(
        term: &Term<'_>,
        result: TensorType,
        sides: &Sides,
        compiler: &Compiler<'_>,
    ) -> Result<Self> {
        let formula = |expr| Formula::new(expr, sides, compiler);
        Ok(Self {
            feature: formula(term.feature)?,
            weight: term.weight.map(formula).transpose()?,
            filter: term.filter.map(formula).transpose()?,
            result,
        })
    }

    pub fn formulas(&self) -> impl Iterator<Item = &Formula> {
        [&self.feature].into_iter().chain(&self.weight).chain(&self.filter)
    }

    /// `None` if the features do not form a matrix. They may still be fine group by group.
    pub fn build(&self, engine: &Engine, graph: &Graph) -> Result<Option<Box<dyn Operands>>> {
        with_real!(self.result.dtype, T => {
            let Some(features) = Features::<T>::new(&self.feature, graph)? else { return Ok(None) };
            let operands = engine.bridge.in_parallel(|| self.with_entries(engine, graph, features)).or_fail()??;
            Ok(Some(Box::new(operands)))
        })
    }

    fn with_entries<T: Real>(
        &self,
        engine: &Engine,
        graph: &Graph,
        features: Features<T>,
    ) -> Result<Typed<T>> {
        let matches = &graph.grouped.matches;
        let row_of =
            |&node: &u32| features.row_of_node[(node as usize).min(features.row_of_node.len() - 1)];
        let mut columns: Vec<u32> = matches.nodes.par_iter().map(row_of).collect();
        let ranges = chunks(columns.len());
        if let Some(filter) = &self.filter {
            columns.par_chunks_mut(CHUNK_ROWS).zip(&ranges).try_for_each(
                |(columns, range)| -> Result<()> {
                    let verdicts =
                        filter.evaluate(&graph.tables, &Rows::Joined(matches, range.clone()))?;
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
                        &weight.evaluate(&graph.tables, &Rows::Joined(matches, range.clone()))?,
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
        let Features { values, rows, shape, .. } = features;
        Ok(Typed {
            bytes: columns.len() * (size_of::<u32>() + size_of::<T>()) + size_of_val(&values[..]),
            csr: Csr::new(offsets, columns, weights, rows).or_fail()?,
            owner: engine.owner_of(&values).unwrap_or_else(|| Arc::new(())),
            values,
            rows,
            shape,
            empty_groups,
            result: self.result,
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
    fn new(feature: &Formula, graph: &Graph) -> Result<Option<Self>> {
        let node_count = graph.tables.nodes.num_rows();
        let all_nodes = Vec::from_iter(0..node_count as u32);
        // Reading a column cannot fail, so a regular one is used in place, needed rows or not.
        if feature.expr.downcast_ref::<Column>().is_some() {
            let column = Tensors::new(
                READER,
                &feature.evaluate(&graph.tables, &Rows::Range(0..node_count))?,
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
            &Tensors::new(READER, &feature.evaluate(&graph.tables, &rows)?)?,
            &joined,
            node_count,
        ))
    }

    /// From the `tensors` of `nodes`, unless they have faults or differ in shape.
    fn of(tensors: &Tensors<T>, nodes: &[u32], node_count: usize) -> Option<Self> {
        let mut row_of_node = vec![SKIPPED; node_count + 1];
        let (mut gathered, mut common_shape, mut rows) = (Vec::new(), None, 0);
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

#[derive(Debug)]
struct Typed<T: Real> {
    csr: Csr<T>,
    values: ScalarBuffer<T>,
    rows: usize,
    shape: Shape,
    owner: Owner,
    /// The groups whose terms were all skipped, and whose aggregate is NULL.
    empty_groups: Option<NullBuffer>,
    result: TensorType,
    bytes: usize,
}

impl<T: Real> Operands for Typed<T> {
    fn multiply(&self, engine: &Engine, reduce: Reduce, placement: Placement) -> Result<ArrayRef> {
        let x = Matrix::new(&self.values, self.rows, self.shape.len())
            .or_fail()?
            .owned_by(Some(&self.owner));
        let (product, _) =
            engine.bridge.run(&Spmm::new(&self.csr, x, reduce).or_fail()?, placement).or_fail()?;
        dense_column(
            self.result,
            self.shape,
            self.csr.rows(),
            shared_buffer(product),
            self.empty_groups.clone(),
        )
    }

    fn bytes(&self) -> usize {
        self.bytes
    }
}
