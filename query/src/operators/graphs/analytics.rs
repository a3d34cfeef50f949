//! `pagerank`, `bfs`, `sssp`, `wcc`, `cdlp` and `lcc`.

use std::sync::Arc;

use compute_bridge::{Bfs, Cdlp, HostBuffer, Lcc, Network, PageRank, Sssp, UNREACHED, Wcc};
use datafusion::arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Call;
use super::numbering::Numbering;
use crate::functions::table_functions::Function;
use crate::operators::arguments::Arguments;
use crate::types::shared_buffer;
use crate::types::take;

const MOST_ITERATIONS: usize = 1_000_000;

pub(super) struct Graph {
    network: Network,
    /// In order, so the smallest node has the smallest id.
    ids: ArrayRef,
}

/// All but the rows that decides which graph is built.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reading {
    undirected: bool,
    /// Otherwise the least weight of duplicate edges is kept.
    adds_weights: bool,
    /// `None` leaves it to the edges.
    weighted: Option<bool>,
}

impl Reading {
    pub fn of(arguments: &Arguments) -> Result<Self> {
        Ok(Self {
            undirected: arguments.flag("undirected")?,
            adds_weights: arguments.function == Function::PageRank,
            weighted: arguments.get("weighted").map(|_| arguments.flag("weighted")).transpose()?,
        })
    }
}

impl Graph {
    /// With its size. Runs on the current rayon pool.
    pub fn new(
        call: &Call,
        tables: &[RecordBatch],
        reading: Reading,
        memory: &MemoryReservation,
    ) -> Result<(Self, usize)> {
        let mut tables = tables.to_vec();
        match reading.weighted {
            Some(false) => tables[0] = tables[0].project(&[0, 1])?,
            Some(true) if tables[0].num_columns() == 2 => {
                let fault = "weighted is true, but the edges have no weight that is a number";
                return Err(call.arguments.function.misuse(fault));
            }
            _ => {}
        }
        let numbering =
            Numbering::new(call.arguments.function.name(), &call.id_type, &tables, memory)?;
        let ids = numbering.ids()?;
        let (sources, targets) = numbering.ends();
        let weights = numbering.weights.as_ref().map(|weights| &weights.values()[..]);
        let build = if reading.adds_weights { Network::adding_weights } else { Network::new };
        let network =
            call.check(build(ids.len(), sources, targets, weights, reading.undirected))?;
        let bytes = network.bytes() + ids.get_buffer_memory_size();
        Ok((Self { network, ids }, bytes))
    }

    pub fn analyse(&self, call: &Call) -> Result<Vec<ArrayRef>> {
        let Call { engine, kernels, arguments, .. } = call;
        let network = &self.network;
        let numbers = |values: HostBuffer<f64>, nulls| {
            Arc::new(Float64Array::new(shared_buffer(values), nulls))
        };
        let ids_of = |nodes: HostBuffer<u32>| take(&self.ids, &UInt32Array::from(nodes.to_vec()));
        let column: ArrayRef = match arguments.function {
            Function::PageRank => {
                let is_counted =
                    arguments.get("iterations").is_some() && arguments.get("tolerance").is_none();
                let iterations = arguments.count("iterations", 100, 0..=MOST_ITERATIONS)?;
                let tolerance =
                    arguments.number("tolerance", if is_counted { 0.0 } else { 1e-9 })?;
                numbers(
                    kernels.run(
                        engine,
                        &call.check(PageRank::new(
                            network,
                            arguments.number("damping", 0.85)?,
                            iterations,
                            tolerance,
                        ))?,
                    )?,
                    None,
                )
            }
            Function::Bfs => {
                let levels =
                    kernels.run(engine, &call.check(Bfs::new(network, self.source(call)?))?)?;
                Arc::new(Int64Array::from_iter(
                    levels.iter().map(|&level| (level != UNREACHED).then_some(i64::from(level))),
                ))
            }
            Function::Sssp => {
                let distances =
                    kernels.run(engine, &call.check(Sssp::new(network, self.source(call)?))?)?;
                let nulls = distances.iter().map(|distance| distance.is_finite()).collect();
                numbers(distances, Some(nulls))
            }
            Function::Wcc => ids_of(kernels.run(engine, &Wcc(network))?)?,
            Function::Cdlp => ids_of(kernels.run(
                engine,
                &Cdlp {
                    network,
                    iterations: arguments.count("iterations", 10, 0..=MOST_ITERATIONS)?,
                },
            )?)?,
            _ => numbers(kernels.run(engine, &Lcc(network))?, None),
        };
        Ok(vec![self.ids.clone(), column])
    }

    fn source(&self, call: &Call) -> Result<usize> {
        let given = call.arguments.get("source").unwrap_or(&ScalarValue::Null);
        // 1.5 is no id, though it can be cast to one.
        let is_exact = |id: &ScalarValue| {
            (given.data_type() != DataType::Boolean || id == given)
                && id.cast_to(&given.data_type()).is_ok_and(|back| back == *given)
        };
        let find = |id: ScalarValue| {
            eq(&self.ids, &id.to_scalar().ok()?)
                .ok()?
                .iter()
                .position(|is_equal| is_equal == Some(true))
        };
        let found = given.cast_to(self.ids.data_type()).ok().filter(is_exact).and_then(find);
        found.ok_or_else(|| {
            exec_datafusion_err!(
                "{}: the source {given} is not a node of the graph",
                call.arguments.function.name()
            )
        })
    }
}
