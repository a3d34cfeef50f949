//! For each operation and family of shapes, calls of growing size on random data.

use rayon::prelude::*;

use super::graph_samples::GraphSample;
use crate::chain::{Single, Stages};
use crate::machine::Machine;
use crate::{
    Activation, Csr, Dtype, Element, Gemm, HostBuffer, Matrix, Metric, Order, Owner, Part, Reduce,
    Result, Search, Selection, Shelf, Spmm,
};

pub(crate) struct Family {
    pub op: &'static str,
    /// As in [`crate::op::Work`].
    pub name: &'static str,
    /// A call whose largest operand has about this many values.
    pub sample: fn(usize) -> Sample,
}

/// Activation comes first: its operand has no owner, so it also measures the copies.
pub(crate) const FAMILIES: [Family; 22] = [
    Family {
        op: "activation",
        name: "any",
        sample: |values| Sample::Activation { rows: values / 64 },
    },
    gemm("square", |values| {
        let side = (values / 2).isqrt().next_multiple_of(16);
        Sample::Gemm([1, side, side, side])
    }),
    gemm("tall", |values| Sample::Gemm([1, values / 128, 128, 16])),
    gemm("wide", |values| Sample::Gemm([1, 16, 128, values / 128])),
    gemm("shallow", |values| Sample::Gemm([1, values / 128, 16, 128])),
    gemm("matrix × vector", |values| Sample::Gemm([1, values / 128, 128, 1])),
    gemm("vector × matrix", |values| Sample::Gemm([1, 1, 128, values / 128])),
    gemm("batched", |values| Sample::Gemm([values / 64, 8, 8, 8])),
    spmm("even", |values| Sample::Spmm { rows: values / 128, degree: 16, hub: 0, width: 64 }),
    spmm("skewed", |values| Sample::Spmm {
        rows: values / 128,
        degree: 12,
        hub: values / 24,
        width: 64,
    }),
    spmm("narrow", |values| Sample::Spmm { rows: values / 128, degree: 16, hub: 0, width: 4 }),
    spmm("narrow, long rows", |values| Sample::Spmm {
        rows: values / 1024,
        degree: 128,
        hub: 0,
        width: 4,
    }),
    topk("scan", |values| Sample::Search {
        rows: values / 128,
        width: 128,
        queries: 1,
        metric: Metric::L2,
    }),
    topk("few queries", |values| Sample::Search {
        rows: values / 128,
        width: 128,
        queries: 16,
        metric: Metric::L2,
    }),
    topk("many queries", |values| Sample::Search {
        rows: values / 128,
        width: 128,
        queries: 128,
        metric: Metric::L2,
    }),
    topk("l1", |values| Sample::Search {
        rows: values / 128,
        width: 128,
        queries: 64,
        metric: Metric::L1,
    }),
    on_graphs("pagerank", |values| Sample::Graph(GraphSample::PageRank, values / 64)),
    on_graphs("bfs", |values| Sample::Graph(GraphSample::Bfs, values / 64)),
    on_graphs("sssp", |values| Sample::Graph(GraphSample::Sssp, values / 128)),
    on_graphs("wcc", |values| Sample::Graph(GraphSample::Wcc, values / 64)),
    on_graphs("sddmm", |values| Sample::Graph(GraphSample::PairProducts, values / 256)),
    on_graphs("gcn", |values| Sample::Graph(GraphSample::Training, values / 256)),
];

const fn on_graphs(op: &'static str, sample: fn(usize) -> Sample) -> Family {
    Family { op, name: "any", sample }
}

const fn topk(name: &'static str, sample: fn(usize) -> Sample) -> Family {
    Family { op: "topk", name, sample }
}

const fn gemm(name: &'static str, sample: fn(usize) -> Sample) -> Family {
    Family { op: "gemm", name, sample }
}

const fn spmm(name: &'static str, sample: fn(usize) -> Sample) -> Family {
    Family { op: "spmm", name, sample }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Sample {
    /// The number of products, m, k and n.
    Gemm([usize; 4]),
    /// The first row has `hub` entries more than the others.
    Spmm {
        rows: usize,
        degree: usize,
        hub: usize,
        width: usize,
    },
    Activation {
        rows: usize,
    },
    Search {
        rows: usize,
        width: usize,
        queries: usize,
        metric: Metric,
    },
    /// With the number of nodes.
    Graph(GraphSample, usize),
}

/// What is done with a sample, whose precision may be its own.
pub(crate) trait User {
    type Output;

    fn take<T: Element>(self, stages: &dyn Stages<T>) -> Result<Self::Output>;
}

impl Family {
    /// Some operations have only one precision.
    pub fn has(&self, dtype: Dtype) -> bool {
        match self.op {
            "bfs" | "wcc" => dtype == Dtype::F32,
            "pagerank" | "sssp" | "sddmm" => dtype == Dtype::F64,
            _ => true,
        }
    }
}

impl Sample {
    /// The most terms in one element of the result, if its elements are rounded sums.
    pub fn terms(self) -> Option<usize> {
        match self {
            Self::Gemm([_, _, k, _]) => Some(k),
            Self::Spmm { degree, hub, .. } => Some(degree + hub),
            _ => None,
        }
    }

    /// Of the result, if it is a matrix.
    pub fn columns(self) -> usize {
        match self {
            Self::Gemm([.., columns]) | Self::Spmm { width: columns, .. } => columns,
            _ => 1,
        }
    }

    pub fn with<T: Element, U: User>(self, machine: &Machine, user: U) -> Result<U::Output> {
        self.with_values::<T, U>(machine, signed_value, user)
    }

    /// `value` gives the operands' values by their positions.
    pub fn with_values<T: Element, U: User>(
        self,
        machine: &Machine,
        value: fn(usize) -> f64,
        user: U,
    ) -> Result<U::Output> {
        let (owner, pool): (Owner, _) = (std::sync::Arc::new(()), machine.copying_pool()?);
        let random = |len| -> Result<HostBuffer<T>> {
            let mut values = machine.host_pool.take(len)?;

            pool.install(|| {
                values
                    .par_iter_mut()
                    .enumerate()
                    .for_each(|(at, slot)| *slot = T::rounded(value(len + at)))
            });
            Ok(values)
        };
        match self {
            Self::Gemm([count, m, k, n]) => {
                let (a, b) = (random(count * m * k)?, random(count * k * n)?);
                let a = Matrix::batch(&a, count, m, k)?.owned_by(Some(&owner));
                user.take(&Single(Gemm::new(
                    a,
                    Matrix::batch(&b, count, k, n)?.owned_by(Some(&owner)),
                )?))
            }
            Self::Spmm { rows, degree, hub, width } => {
                let offsets: Vec<_> =
                    (0..=rows).map(|row| (row * degree + row.min(1) * hub) as u32).collect();
                let entries = rows * degree + hub;
                let columns: Vec<_> =
                    (0..entries).map(|entry| scrambled(entry) % rows as u32).collect();
                let csr = Csr::new(offsets, columns, Some(random(entries)?.to_vec()), rows)?;
                let x = random(rows * width)?;
                user.take(&Single(Spmm::new(
                    &csr,
                    Matrix::new(&x, rows, width)?.owned_by(Some(&owner)),
                    Reduce::Sum,
                )?))
            }
            Self::Search { rows, width, queries, metric } => {
                let probes: Vec<f64> =
                    random(queries * width)?.iter().rev().map(|value| value.widened()).collect();
                let items =
                    Part { values: Box::new(random(rows * width)?), rows, nulls: Vec::new() };
                let probes = Part { values: Box::new(probes), rows: queries, nulls: Vec::new() };
                let (items, probes) = pool
                    .install(|| (Shelf::new(width, vec![items]), Shelf::new(width, vec![probes])));
                let items = [Selection { shelf: &items?.lasting(), rows: None }];
                user.take(&Single(Search::new(metric, Order::default(), 10, &probes?, &items)?))
            }
            Self::Graph(sample, nodes) => sample.with::<T, U>(nodes, &pool, user),
            Self::Activation { rows } => {
                let (x, bias) = (random(rows * 64)?, random(64)?);
                user.take(&Single(Activation::new(Matrix::new(&x, rows, 64)?, Some(&bias), true)?))
            }
        }
    }
}

/// It uses every bit of an f64, so that any narrowing shows.
pub(crate) fn signed_value(position: usize) -> f64 {
    f64::from(scrambled(position)) / f64::from(u32::MAX) - 0.5
}

pub(super) fn scrambled(position: usize) -> u32 {
    let mixed = (position as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}
