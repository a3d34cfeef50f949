//! Operations of a given size on random data. None has a shape that calibration measures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use compute_bridge::{
    Bridge, Cancel, Csr, Data, Decision, Dtype, Element, FlatIndex, Function, Gemm, HostBuffer,
    Matrix, Metric, Node, Op, Order, Owner, Part, Placement, Program, Reduce, Scalar, Search,
    Selection, Spmm, Value,
};
use rayon::prelude::*;

use crate::Result;

#[derive(Debug, Clone, Copy)]
pub enum Shape {
    /// The number of products, m, k and n.
    Gemm([usize; 4]),
    Spmm {
        nodes: usize,
        degree: usize,
        width: usize,
        is_skewed: bool,
    },
    Activation(usize),
    Search {
        rows: usize,
        queries: usize,
    },
}

/// Each kind of shape, with operands of about this many values.
pub fn shapes(values: usize) -> [(&'static str, Shape); 11] {
    let (side, rows) = ((values / 2).isqrt(), |width: usize| (values / width).max(1));
    let graph = |degree, width, is_skewed| Shape::Spmm {
        nodes: rows(width + 2 * degree),
        degree,
        width,
        is_skewed,
    };
    [
        ("square", Shape::Gemm([1, side, side, side])),
        ("tall", Shape::Gemm([1, rows(384), 384, 24])),
        ("layer", Shape::Gemm([1, rows(96), 96, 64])),
        ("vector", Shape::Gemm([1, 1, 384, rows(384)])),
        ("batched", Shape::Gemm([rows(288), 12, 12, 12])),
        ("graph", graph(20, 96, false)),
        ("skewed graph", graph(4, 96, true)),
        ("narrow graph", graph(20, 1, false)),
        ("activation", Shape::Activation(rows(96))),
        ("search", Shape::Search { rows: rows(96), queries: 1 }),
        ("search for 100", Shape::Search { rows: rows(96), queries: 100 }),
    ]
}

/// The time of a call, its result as bytes, and its decision.
pub type Run = (Duration, Box<dyn AsRef<[u8]>>, Decision);

pub trait Timed {
    /// Makes the operands new to every device.
    fn reload(&mut self) -> Result<()>;
    fn run(&self, bridge: &Bridge, placement: Placement) -> Result<Run>;
}

struct Bytes<T>(HostBuffer<T>);

impl<T: Scalar> AsRef<[u8]> for Bytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

pub fn timed<O: Op>(op: O, bridge: &Bridge, placement: Placement) -> Result<Run> {
    bridge.release_orphans();
    let started = Instant::now();
    let (values, decision) = bridge.run(&op, placement)?;
    Ok((started.elapsed(), Box::new(Bytes(values)), decision))
}

/// For a program of one stage.
pub fn timed_program(
    (program, output): (&Program, Value),
    data: &[Data<'_>],
    bridge: &Bridge,
    placement: Placement,
) -> Result<Run> {
    bridge.release_orphans();
    let started = Instant::now();
    let (outputs, mut decisions) =
        bridge.run_program((program, &[output]), data, placement, &Cancel::default())?;
    Ok((started.elapsed(), Box::new(Bytes(outputs.memory)), decisions.remove(0)))
}

pub struct Workload<T> {
    shape: Shape,
    dense: [Arc<[T]>; 2],
    sparse: (Vec<u32>, Vec<u32>),
    csr: Option<Csr<T>>,
    /// The items and the queries.
    indexes: Option<(FlatIndex<T>, FlatIndex<f64>)>,
    owner: Owner,
}

pub fn scrambled(position: usize) -> u32 {
    let mixed = (position as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 31).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
}

impl<T: Element> Workload<T> {
    pub fn new(shape: Shape) -> Result<Self> {
        let mut sparse = (vec![0], Vec::new());
        let lens = match shape {
            Shape::Gemm([count, m, k, n]) => [count * m * k, count * k * n],
            Shape::Activation(rows) => [rows * 96, 96],
            Shape::Search { rows, queries } => [rows * 96, queries * 96],
            Shape::Spmm { nodes, degree, width, is_skewed } => {
                let extra = |rank: usize| {
                    if is_skewed { nodes as f64 / 5.0 / (rank as f64).powf(0.8) } else { 0.0 }
                };
                let mut entries = 0;
                sparse.0.extend((1..=nodes).map(|rank| {
                    entries += degree + extra(rank) as usize;
                    entries as u32
                }));
                sparse.1 = (0..entries)
                    .into_par_iter()
                    .map(|entry| scrambled(entry) % nodes as u32)
                    .collect();
                [nodes * width, entries]
            }
        };
        let value = |position| T::rounded(f64::from(scrambled(position)) / f64::from(u32::MAX));
        let dense = lens.map(|len| (0..len).into_par_iter().map(value).collect());
        let mut workload =
            Self { shape, dense, sparse, csr: None, indexes: None, owner: Arc::new(()) };
        workload.reload().map(|()| workload)
    }
}

impl<T: Element> Timed for Workload<T> {
    fn reload(&mut self) -> Result<()> {
        self.owner = Arc::new(());
        if let Shape::Spmm { nodes, .. } = self.shape {
            let (offsets, columns) = self.sparse.clone();
            self.csr = Some(Csr::new(offsets, columns, Some(self.dense[1].to_vec()), nodes)?);
        }
        if let Shape::Search { rows, queries } = self.shape {
            let probes: Vec<f64> =
                self.dense[1].iter().rev().map(|value| value.widened()).collect();
            let items = Part { values: Box::new(self.dense[0].clone()), rows, nulls: Vec::new() };
            let probes = Part { values: Box::new(probes), rows: queries, nulls: Vec::new() };
            self.indexes = Some((
                FlatIndex::new(96, vec![items])?.lasting(),
                FlatIndex::new(96, vec![probes])?,
            ));
        }
        Ok(())
    }

    fn run(&self, bridge: &Bridge, placement: Placement) -> Result<Run> {
        let matrix = |side: usize, count, rows, columns| {
            Matrix::batch(&self.dense[side], count, rows, columns)
                .map(|matrix| matrix.owned_by(Some(&self.owner)))
        };
        match self.shape {
            Shape::Gemm([count, m, k, n]) => timed(
                Gemm::new(matrix(0, count, m, k)?, matrix(1, count, k, n)?)?,
                bridge,
                placement,
            ),
            Shape::Activation(rows) => {
                let data = [matrix(0, 1, rows, 96)?, matrix(1, 1, 1, 96)?]
                    .map(|it| Data::Dense(it.into()));
                let mut program = Program::default();
                let operands = [0, 1].map(|number| program.push(Node::Vectors(number)));
                let sum = program.push(Node::Apply(Function::Add, operands));
                let positive = program.push(Node::Apply(Function::Relu, [sum; 2]));
                timed_program((&program, positive), &data, bridge, placement)
            }
            Shape::Search { .. } => {
                let (index, queries) = self.indexes.as_ref().ok_or("the vectors are not loaded")?;
                let items = [Selection { index, rows: None }];
                timed(
                    Search::new(Metric::Cosine, Order::default(), 10, queries, &items)?,
                    bridge,
                    placement,
                )
            }
            Shape::Spmm { nodes, width, .. } => {
                let csr = self.csr.as_ref().ok_or("the graph is not loaded")?;
                timed(Spmm::new(csr, matrix(0, 1, nodes, width)?, Reduce::Sum)?, bridge, placement)
            }
        }
    }
}

/// All values are positive, so any order of summation is close.
pub fn check((_, actual, decision): &Run, (_, expected, _): &Run) -> Result<()> {
    fn is_close<T: Element>(actual: &[u8], expected: &[u8]) -> bool {
        let pairs = bytemuck::cast_slice::<_, T>(actual)
            .par_iter()
            .zip(bytemuck::cast_slice::<_, T>(expected));
        pairs.all(|(&a, &b)| (a - b).abs() <= b * T::epsilon() * T::rounded(1000.0))
    }
    let (actual, expected) = ((**actual).as_ref(), (**expected).as_ref());
    let is_close = if decision.dtype == Dtype::F32 { is_close::<f32> } else { is_close::<f64> };
    if actual == expected || is_close(actual, expected) {
        Ok(())
    } else {
        Err(format!("the devices disagree on {decision}").into())
    }
}
