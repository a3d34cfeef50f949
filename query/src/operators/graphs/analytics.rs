//! The graph algorithms, from their arguments to their columns.

use std::sync::Arc;

use compute_bridge::{
    Betweenness, Bfs, Cdlp, HostBuffer, Jaccard, KCore, Leiden, Network, Op, PageRank, Scc,
    ShortestPaths, Sssp, Triangles, UNREACHED, Wcc,
};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, RecordBatch,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::common::{Result, exec_err, internal_err, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::Call;
use super::graph::Graph;
use crate::functions::table_functions::Function;
use crate::types::{convert, shared_buffer};

const MOST_ITERATIONS: usize = 1_000_000;
/// A slot of the kernel's result, and the row that it becomes.
const BYTES_PER_SIMILARITY: usize = 48;
/// A node of a path, its copy in the list of all, and its id.
const BYTES_PER_STEP: usize = 16;
/// Two levels at a time, with weights, and one of them twice while it is joined.
const LEIDEN_BYTES_PER_EDGE: usize = 64;

/// One algorithm's run on a graph.
pub(super) struct Analysis<'a> {
    pub call: &'a Call,
    pub graph: &'a Graph,
    /// The rows of `sources`, `pairs` or `personalize`.
    pub listed: Option<RecordBatch>,
    /// For what the run needs beside the graph.
    pub memory: &'a MemoryReservation,
}

impl Analysis<'_> {
    pub fn columns(&self) -> Result<Vec<ArrayRef>> {
        let (arguments, directed) = (&self.call.arguments, &self.graph.network);
        let is_undirected = arguments.flag("undirected")?;
        let network =
            || self.prepared(|| Ok(if is_undirected { directed.undirected() } else { directed }));
        let seed = || arguments.count("seed", 0, 0..=u32::MAX as usize).map(|seed| seed as u32);
        let column: ArrayRef = match arguments.function {
            Function::ShortestPath => return self.shortest_paths(network()?),
            Function::Jaccard => return self.likest(network()?),
            Function::PageRank => self.ranks(network()?)?,
            Function::Bfs => {
                let sources = self.sources()?;
                let search = self.call.check(Bfs::new(network()?, &sources))?;
                let levels = self.run(&search.within(self.max_distance()?))?;
                let distance = |&level| (level != UNREACHED).then_some(i64::from(level));
                Arc::new(Int64Array::from_iter(levels.iter().map(distance)))
            }
            Function::Sssp => {
                let sources = self.sources()?;
                let search = self.call.check(Sssp::new(network()?, &sources))?;
                let distances = self.run(&search.within(self.max_distance()?))?;
                let nulls = distances.iter().map(|distance| distance.is_finite()).collect();
                Arc::new(Float64Array::new(shared_buffer(distances), Some(nulls)))
            }
            Function::Scc if !is_undirected => self.labels(&Scc(directed))?,
            Function::Wcc | Function::Scc => self.labels(&Wcc(directed))?,
            Function::Cdlp => {
                let iterations = arguments.count("iterations", 10, 0..=MOST_ITERATIONS)?;
                self.labels(&Cdlp { network: network()?, iterations })?
            }
            Function::Leiden => {
                let (resolution, seed) = (arguments.number("resolution", 1.0)?, seed()?);
                self.memory.try_grow(LEIDEN_BYTES_PER_EDGE * directed.edges())?;
                self.labels(&self.prepared(|| Leiden::new(directed, resolution, seed))?)?
            }
            Function::KCore => counts(&self.run(&self.prepared(|| Ok(KCore::new(directed)))?)?),
            Function::Triangles => {
                counts(&self.run(&self.prepared(|| Ok(Triangles::new(directed, false)))?)?)
            }
            Function::Lcc => {
                let triangles = self.prepared(|| Ok(Triangles::new(directed, !is_undirected)))?;
                let counts = self.run(&triangles)?;
                Arc::new(Float64Array::from(self.prepared(|| Ok(triangles.coefficients(&counts)))?))
            }
            Function::Betweenness => {
                let samples = arguments.count("samples", usize::MAX, 1..=usize::MAX)?;
                let (network, seed) = (network()?, seed()?);
                let op = self.prepared(|| Betweenness::new(network, samples, seed))?;
                self.memory.try_grow(self.prepared(|| Ok(op.working_bytes()))?)?;
                numbers(self.run(&&op)?)
            }
            other => return internal_err!("{other:?} is no graph algorithm"),
        };
        Ok(vec![self.graph.ids.clone(), column])
    }

    /// What `prepare` makes on the kernels' threads.
    fn prepared<R: Send>(
        &self,
        prepare: impl FnOnce() -> compute_bridge::Result<R> + Send,
    ) -> Result<R> {
        self.call.engine.in_parallel(|| self.call.check(prepare()))
    }

    fn run<O: Op>(&self, op: &O) -> Result<HostBuffer<O::Output>> {
        self.call.kernels.run(&self.call.engine, op)
    }

    fn labels(&self, op: &impl Op<Output = u32>) -> Result<ArrayRef> {
        self.graph.ids_of(self.run(op)?.to_vec())
    }

    fn max_distance(&self) -> Result<f64> {
        self.call.arguments.number("max_distance", f64::INFINITY)
    }

    fn sources(&self) -> Result<Vec<u32>> {
        let Some(listed) = &self.listed else {
            return Ok(vec![self.graph.node(self.call, "source")?]);
        };
        let sources = self.graph.nodes_of(self.call, "source", listed.column(0))?;
        let mut sources = Vec::from_iter(sources.into_iter().flatten());
        sources.sort_unstable();
        sources.dedup();
        Ok(sources)
    }

    fn ranks(&self, network: &Network) -> Result<ArrayRef> {
        let arguments = &self.call.arguments;
        let is_counted =
            arguments.get("iterations").is_some() && arguments.get("tolerance").is_none();
        let tolerance = arguments.number("tolerance", if is_counted { 0.0 } else { 1e-9 })?;
        let damping = arguments.number("damping", 0.85)?;
        // The change starts under 2, and each iteration shrinks it by the damping.
        let enough = Some((tolerance / 2.0).log(damping).ceil()).filter(|it| it.is_finite());
        let enough = (enough.unwrap_or(0.0) as usize + 1).clamp(100, MOST_ITERATIONS);
        let iterations = arguments.count("iterations", enough, 0..=MOST_ITERATIONS)?;
        let mut op = self.call.check(PageRank::new(network, damping, iterations, tolerance))?;
        let listed = self.listed.as_ref().filter(|_| network.nodes() > 0);
        let restarts = listed.map(|listed| self.restarts(listed)).transpose()?;
        if let Some(restarts) = &restarts {
            op = self.call.check(op.personalised(restarts))?;
        }
        self.run(&op).map(numbers)
    }

    /// Each node's part of the shares in `personalize`. As in NetworkX, other ids are left out.
    fn restarts(&self, listed: &RecordBatch) -> Result<Vec<f64>> {
        let shares =
            listed.columns().get(1).map(|it| convert(it, &DataType::Float64)).transpose()?;
        let shares = shares.as_ref().map(|shares| shares.as_primitive::<Float64Type>());
        let mut restarts = vec![0.0; self.graph.ids.len()];
        for (row, node) in self.graph.find(listed.column(0))?.into_iter().enumerate() {
            let share = shares.map_or(Some(1.0), |it| it.is_valid(row).then(|| it.value(row)));
            let Some(share) = share.filter(|share| (0.0..1e290).contains(share)) else {
                let share = share.map_or("NULL".into(), |share| format!("{share:?}"));
                return exec_err!("pagerank: a share must be a finite number from 0, not {share}");
            };
            node.into_iter().for_each(|node| restarts[node as usize] += share);
        }
        let total: f64 = restarts.iter().sum();
        if total == 0.0 {
            return exec_err!(
                "pagerank: personalize gives no node of the graph a share above 0; check its ids"
            );
        }
        Ok(restarts.into_iter().map(|share| share / total).collect())
    }

    fn shortest_paths(&self, network: &Network) -> Result<Vec<ArrayRef>> {
        let ends = |column: usize, role: &str| match &self.listed {
            Some(pairs) => self.graph.nodes_of(self.call, role, pairs.column(column)),
            None => Ok(vec![Some(self.graph.node(self.call, role)?)]),
        };
        let (sources, targets) = (ends(0, "source")?, ends(1, "target")?);
        let rows = sources.iter().zip(&targets).map(|(&source, &target)| Some([source?, target?]));
        let pairs = Vec::from_iter(rows.clone().flatten());
        let most_steps = (self.call.engine.memory.limit() / BYTES_PER_STEP).min(i32::MAX as usize);
        let op = self.call.check(ShortestPaths::new(network, &pairs, most_steps))?;
        let distances = self.run(&&op)?;
        let Some(paths) = op.into_paths() else {
            return resources_err!(
                "shortest_path: the paths have over {most_steps} nodes in all; ask for fewer pairs, \
                 or use sssp for the distances from one node"
            );
        };
        let mut answers = paths.into_iter().zip(distances.iter().copied());
        let answer = |pair: Option<_>| {
            pair.and_then(|_| answers.next()).and_then(|(path, it)| Some((path?, it)))
        };
        let (paths, distances): (Vec<_>, Vec<_>) = rows.map(answer).map(Option::unzip).unzip();

        let lens = paths.iter().map(|path| path.as_ref().map_or(0, Vec::len));
        self.memory.try_grow(lens.clone().sum::<usize>() * BYTES_PER_STEP)?;
        let offsets = OffsetBuffer::from_lengths(lens);
        let steps = self.graph.ids_of(Vec::from_iter(paths.iter().flatten().flatten().copied()))?;
        let item = Arc::new(Field::new_list_field(steps.data_type().clone(), true));
        let nulls = paths.iter().map(Option::is_some).collect();
        Ok(vec![
            self.graph.ids_of(sources)?,
            self.graph.ids_of(targets)?,
            Arc::new(Float64Array::from(distances)),
            Arc::new(ListArray::try_new(item, offsets, steps, Some(nulls))?),
        ])
    }

    fn likest(&self, network: &Network) -> Result<Vec<ArrayRef>> {
        let k = self.call.arguments.count("k", 10, 1..=usize::MAX)?;
        let op = &self.prepared(|| Jaccard::new(network, k))?;
        self.memory.try_grow(op.output_len() / 2 * BYTES_PER_SIMILARITY)?;
        let out = self.run(&op)?;
        let ((nodes, others), similarities): ((Vec<u32>, Vec<u32>), Vec<f64>) =
            self.prepared(|| Ok(op.pairs(&out).collect()))?;
        Ok(vec![
            self.graph.ids_of(nodes)?,
            self.graph.ids_of(others)?,
            Arc::new(Float64Array::from(similarities)),
        ])
    }
}

fn numbers(values: HostBuffer<f64>) -> ArrayRef {
    Arc::new(Float64Array::new(shared_buffer(values), None))
}

fn counts(values: &[u32]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values.iter().copied().map(i64::from)))
}
