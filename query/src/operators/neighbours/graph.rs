//! Joins and groups the inputs by row number, without touching a vector.

use std::ops::Range;

use compute_bridge::graph::{Grouped, Joined, Keys, Matches, join};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::rows::{Rows, Tables, chunks};
use crate::exprs::BoundExpr;
use crate::operators::keys::KeyColumns;
use crate::types::OrFail;

/// While it is sorted into its group: its rows before and after, its key, and its place in the order.
const MOST_BYTES_PER_MATCH: usize = 48;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GraphSpec {
    pub edge_keys: Vec<BoundExpr>,
    pub node_keys: Vec<BoundExpr>,
    pub filters: Vec<BoundExpr>,
    pub groups: Vec<BoundExpr>,
    pub keeps_unmatched: bool,
}

/// The joined rows, group by group.
#[derive(Debug)]
pub(super) struct Graph {
    pub tables: Tables,
    pub grouped: Grouped,
}

impl Graph {
    /// Without the tables.
    pub fn bytes(&self) -> usize {
        2 * size_of_val(&self.grouped.matches.edges[..]) + size_of_val(&self.grouped.offsets[..])
    }
}

impl GraphSpec {
    /// Runs on the current rayon pool.
    pub(super) fn build(&self, tables: Tables, memory: &MemoryReservation) -> Result<Graph> {
        let mut joined = self.join(&tables, memory)?;
        for filter in &self.filters {
            joined.matches = passing(filter, &tables, &joined.matches)?;
        }
        let matches = &joined.matches;
        let keys = key_columns(&self.groups, &tables, matches.edges.len(), |range| {
            Rows::Joined(matches, range)
        })?;
        let grouped = if keys.is_one_integer() && !keys.has_nulls() {
            let key_at = keys.integers()?;
            joined.group(|position| key_at(position).unwrap_or_default())
        } else {
            let keys = keys.bytes()?;
            joined.group(|position| keys.at(position))
        };
        Ok(Graph { tables, grouped })
    }

    fn join(&self, tables: &Tables, memory: &MemoryReservation) -> Result<Joined> {
        let admit = |matches: usize| {
            memory
                .try_grow(matches * MOST_BYTES_PER_MATCH)
                .map_err(|cause| compute_bridge::Error::TooLarge(cause.message().into()))
        };
        let can_match = self.keeps_unmatched || tables.nodes.num_rows() > 0;
        let edge_count = if can_match { tables.edges.num_rows() } else { 0 };
        let edges = key_columns(&self.edge_keys, tables, edge_count, Rows::Range)?;
        let nodes = key_columns(&self.node_keys, tables, tables.nodes.num_rows(), Rows::Range)?;
        if edges.is_one_integer() && nodes.is_one_integer() {
            let edges = Keys { len: edges.len, at: edges.integers()? };
            let nodes = Keys { len: nodes.len, at: nodes.integers()? };
            return join(edges, nodes, self.keeps_unmatched, admit).or_fail();
        }
        let edge_bytes = edges.bytes()?;
        let node_bytes = nodes.bytes()?;
        let edges = Keys { len: edges.len, at: |row| edge_bytes.unless_null(row) };
        join(
            edges,
            Keys { len: nodes.len, at: |row| node_bytes.unless_null(row) },
            self.keeps_unmatched,
            admit,
        )
        .or_fail()
    }

    /// The GROUP BY columns of the result, read from each group's first row.
    pub(super) fn group_columns(&self, graph: &Graph) -> Result<Vec<ArrayRef>> {
        let Grouped { offsets, matches } = &graph.grouped;
        let firsts =
            |rows: &[u32]| offsets.windows(2).map(|group| rows[group[0] as usize]).collect();
        let firsts = Matches { edges: firsts(&matches.edges), nodes: firsts(&matches.nodes) };
        self.groups
            .iter()
            .map(|key| graph.tables.evaluate(key, &Rows::Joined(&firsts, 0..firsts.edges.len())))
            .collect()
    }
}

fn key_columns<'a>(
    keys: &[BoundExpr],
    tables: &Tables,
    len: usize,
    rows: impl Fn(Range<usize>) -> Rows<'a> + Sync,
) -> Result<KeyColumns> {
    KeyColumns::evaluate(len, |range| {
        keys.iter().map(|key| tables.evaluate(key, &rows(range.clone()))).collect()
    })
}

fn passing(filter: &BoundExpr, tables: &Tables, matches: &Matches) -> Result<Matches> {
    let verdicts = chunks(matches.edges.len())
        .into_par_iter()
        .map(|range| tables.evaluate(filter, &Rows::Joined(matches, range)));
    let verdicts = verdicts.collect::<Result<Vec<_>>>()?;
    let keep = |rows: &[u32]| {
        let verdicts = verdicts.iter().flat_map(|chunk| chunk.as_boolean());
        rows.iter().zip(verdicts).filter_map(|(&row, verdict)| verdict?.then_some(row)).collect()
    };
    Ok(Matches { edges: keep(&matches.edges), nodes: keep(&matches.nodes) })
}
