//! The graph that all algorithms share, and the ids of its nodes.

use std::cmp::Ordering;

use compute_bridge::Network;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::kernels::cmp::not_distinct;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_SCALE, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Call;
use super::numbering::Numbering;
use crate::functions::table_functions::Function;
use crate::operators::arguments::Arguments;
use crate::types::take;

pub(super) struct Graph {
    pub network: Network,
    /// In order, so the smallest node has the smallest id.
    pub ids: ArrayRef,
}

/// What becomes of the weights of duplicate edges. Beside the rows, only this decides which graph is built.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Duplicates {
    Unweighted,
    Least,
    Added,
}

impl Duplicates {
    pub fn of(arguments: &Arguments, has_weights: bool) -> Result<Self> {
        let weighted = arguments.get("weighted").map(|_| arguments.flag("weighted")).transpose()?;
        Ok(match (weighted, has_weights, arguments.function) {
            (Some(true), false, function) => {
                let fault = "weighted is true, but the edges have no weight that is a number";
                return Err(function.misuse(fault));
            }
            (Some(false), ..) | (_, false, _) => Self::Unweighted,
            (.., Function::PageRank | Function::Leiden) => Self::Added,
            _ => Self::Least,
        })
    }
}

impl Graph {
    /// Runs on the current rayon pool.
    pub fn new(
        call: &Call,
        tables: &[RecordBatch],
        duplicates: Duplicates,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let mut tables = tables.to_vec();
        if duplicates == Duplicates::Unweighted {
            tables[0] = tables[0].project(&[0, 1])?;
        }
        let numbering =
            Numbering::new(call.arguments.function.name(), &call.id_type, &tables, memory)?;
        let ids = numbering.ids()?;
        let (sources, targets) = numbering.ends();
        let weights = numbering.weights.as_ref().map(|weights| &weights.values()[..]);
        let build =
            if duplicates == Duplicates::Added { Network::adding_weights } else { Network::new };
        Ok(Self { network: call.check(build(ids.len(), sources, targets, weights))?, ids })
    }

    pub fn bytes(&self) -> usize {
        self.network.bytes() + self.ids.get_buffer_memory_size()
    }

    pub fn ids_of(&self, nodes: impl Into<UInt32Array>) -> Result<ArrayRef> {
        take(&self.ids, &nodes.into())
    }

    /// The node of each id, if it has one.
    pub fn find(&self, given: &ArrayRef) -> Result<Vec<Option<u32>>> {
        if let Some(parsed) = self.parsed(given) {
            return self.find(&parsed);
        }
        let is_flag = |ids: &ArrayRef| *ids.data_type() == DataType::Boolean;
        let wanted = cast(given, self.ids.data_type()).ok();
        // 1.5 is no id, though it can be cast to one.
        let is_exact = |ids| not_distinct(&cast(ids, given.data_type()).ok()?, given).ok();
        let (Some(wanted), Some(is_exact), true) =
            (&wanted, wanted.as_deref().and_then(is_exact), !is_flag(given) || is_flag(&self.ids))
        else {
            return Ok(vec![None; given.len()]);
        };
        let compare = make_comparator(&self.ids, wanted, SortOptions::default())?;
        let search = |row: usize| {
            let (mut low, mut high) = (0, self.ids.len());
            while low < high {
                let middle = low.midpoint(high);
                match compare(middle, row) {
                    Ordering::Less => low = middle + 1,
                    Ordering::Greater => high = middle,
                    Ordering::Equal => return Some(middle as u32),
                }
            }
            None
        };
        Ok((0..given.len()).map(|row| search(row).filter(|_| is_exact.value(row))).collect())
    }

    /// Text that stands for ids of another type, as values. No digit of a decimal is rounded away.
    fn parsed(&self, given: &ArrayRef) -> Option<ArrayRef> {
        let own = self.ids.data_type();
        let widest = DataType::Decimal256(DECIMAL256_MAX_PRECISION, DECIMAL128_MAX_SCALE);
        let is_parsed = given.data_type().is_string() && !own.is_string();
        is_parsed.then(|| cast(given, if own.is_decimal() { &widest } else { own }).ok())?
    }

    /// As [`Self::find`], but only a NULL may have none. `role` is what the call takes the ids for.
    pub fn nodes_of(&self, call: &Call, role: &str, given: &ArrayRef) -> Result<Vec<Option<u32>>> {
        let (nodes, nulls) = (self.find(given)?, given.logical_nulls());
        let is_given = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        match (0..nodes.len()).find(|&row| nodes[row].is_none() && is_given(row)) {
            Some(row) => unknown(call, role, &ScalarValue::try_from_array(given, row)?),
            None => Ok(nodes),
        }
    }

    /// The node that the argument `role` names.
    pub fn node(&self, call: &Call, role: &str) -> Result<u32> {
        let given = call.arguments.get(role).unwrap_or(&ScalarValue::Null);
        self.find(&given.to_array()?)?[0].map_or_else(|| unknown(call, role, given), Ok)
    }
}

fn unknown<T>(call: &Call, role: &str, id: &ScalarValue) -> Result<T> {
    exec_err!("{}: the {role} {id} is not a node of the graph", call.arguments.function.name())
}
