//! A neighbourhood aggregation: how to make its graph, its operands and each column of its result.

mod execute;
mod graph;
mod operands;
mod pipeline;
mod rows;
mod rowwise;

use compute_bridge::Reduce;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::graph::GraphSpec;
pub(crate) use self::operands::OperandSpec;
pub(crate) use self::rowwise::Rowwise;
use super::lineage::AttachedLineage;
use crate::exprs::AttachedExpr;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AggregationSpec {
    pub lineage: AttachedLineage,
    pub graph: GraphSpec,
    pub operands: Vec<OperandSpec>,
    /// How to compute each aggregate, and how if that is not possible.
    pub aggregates: Vec<(Option<Shortcut>, Rowwise)>,
    pub outputs: Vec<Output>,
    pub feed: Option<Feed>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Shortcut {
    Kernel { reduce: Reduce, operands: usize },
    CountRows,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    /// Among the group keys followed by the aggregates.
    pub source: usize,
    pub layers: Vec<Layer<AttachedExpr>>,
    /// The layers as an expression over the source alone.
    pub plain: AttachedExpr,
}

/// A column of the nodes that can come straight from the kernel of the aggregation that makes it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Feed {
    pub column: usize,
    pub operands: usize,
}

/// One step from a vector to a vector, with operands `E` that are the same for every row.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Layer<E> {
    Multiply { weights: E, is_transposed: bool },
    Activate { bias: Option<E>, relu: bool },
}

impl<E> Layer<E> {
    pub fn try_map<F>(&self, change: impl Fn(&E) -> Result<F>) -> Result<Layer<F>> {
        Ok(match self {
            Self::Multiply { weights, is_transposed } => {
                Layer::Multiply { weights: change(weights)?, is_transposed: *is_transposed }
            }
            Self::Activate { bias, relu } => {
                Layer::Activate { bias: bias.as_ref().map(change).transpose()?, relu: *relu }
            }
        })
    }
}
