//! A weighted graph over the rows of a table of vectors, and `propagate`.

use std::sync::{Arc, OnceLock};

use compute_bridge::{Constant, Csr, Matrix, Node, Owner, Program, Reduce};
use core_db::row_bytes;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Call;
use super::numbering::Numbering;
use crate::functions::table_functions::Function;
use crate::operators::arguments::Arguments;
use crate::operators::inputs::Whole;
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Packed, Tensors, dense_column};

const MOST_HOPS: usize = 1000;
const REDUCTIONS: [(&str, Reduce); 4] =
    [("sum", Reduce::Sum), ("mean", Reduce::Mean), ("min", Reduce::Min), ("max", Reduce::Max)];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Normalize {
    None,
    Row,
    Symmetric,
}

/// How edges become the entries of a matrix.
#[derive(Debug, Clone, Copy)]
pub(super) struct Weighting {
    undirected: bool,
    self_loops: bool,
    normalize: Normalize,
    /// A mean is divided on the host. Over several hops it is a weighted sum instead, which stays on the device.
    averages: bool,
    /// Training also needs the transpose.
    is_trained: bool,
}

impl Weighting {
    pub fn of(arguments: &Arguments) -> Result<Self> {
        let undirected = arguments.flag("undirected")?;
        let is_trained = arguments.function == Function::TrainGcn;
        if arguments.function != Function::Propagate {
            return Ok(Self {
                undirected,
                self_loops: true,
                normalize: Normalize::Symmetric,
                averages: false,
                is_trained,
            });
        }
        let normalize = arguments.choice(
            "normalize",
            &[
                ("none", Normalize::None),
                ("row", Normalize::Row),
                ("symmetric", Normalize::Symmetric),
            ],
        )?;
        let averages = arguments.choice("reduce", &REDUCTIONS)? == Reduce::Mean
            && arguments.count("hops", 1, 1..=MOST_HOPS)? > 1;
        Ok(Self {
            undirected,
            self_loops: arguments.flag("self_loops")?,
            normalize,
            averages,
            is_trained,
        })
    }
}

pub(super) struct Neighbourhoods<T: Real> {
    pub nodes: RecordBatch,
    pub x: Packed<T>,
    pub width: usize,
    owner: Owner,
    /// A row for each node, with its incoming edges.
    pub graph: Arc<Csr<T>>,
    /// `graph` without the nodes whose x is NULL, if there are any.
    first_hop: Option<Csr<T>>,
    pub reversed: Option<Arc<Csr<T>>>,
    /// x, for training.
    constant: OnceLock<Arc<Constant>>,
}

impl<T: Real> Neighbourhoods<T> {
    /// With its size. Edges with an end that is not among the nodes are dropped. Runs on the current rayon pool.
    pub fn new(
        call: &Call,
        tables: &[RecordBatch],
        stored_nodes: &Whole,
        weighting: Weighting,
        memory: &MemoryReservation,
    ) -> Result<(Self, usize)> {
        let numbering =
            Numbering::new(call.arguments.function.name(), &call.id_type, tables, memory)?;
        let nodes = tables[1].clone();
        let name = call.arguments.function.name();
        let tensors = Tensors::<T>::new(name, nodes.column(1))?;
        let count = nodes.num_rows();
        let fixed = TensorType::of(nodes.column(1).data_type()).and_then(|x| x.shape.fixed());
        let width = fixed.map_or_else(|| tensors.runs_of_one_length()[0].1, Shape::len);
        let x = tensors.packed(width, memory)?;
        if let Some((_, other)) = x.misfits.first() {
            return exec_err!("{name}: the shapes [{width}] and [{other}] differ");
        }
        x.nulls.iter().try_for_each(|&row| tensors.get(row).map(drop))?;

        let (sources, targets, weights) = entries(name, &numbering, count, weighting)?;
        let matrix = |[rows, columns]: [&[u32]; 2], skips_nulls: bool| {
            let counts_in =
                |entry: usize| !skips_nulls || !tensors.is_null(sources[entry] as usize);
            let mut divisors = vec![f64::from(!weighting.averages); count];
            (0..rows.len())
                .filter(|&entry| weighting.averages && counts_in(entry))
                .for_each(|entry| divisors[rows[entry] as usize] += 1.0);
            call.check(Csr::from_entries((count, count), rows, columns, |entry| {
                counts_in(entry)
                    .then(|| T::rounded(weights[entry] / divisors[rows[entry] as usize]))
            }))
        };
        let graph = matrix([&targets, &sources], false)?;
        let first_hop =
            (!x.nulls.is_empty()).then(|| matrix([&targets, &sources], true)).transpose()?;
        let reversed =
            weighting.is_trained.then(|| matrix([&sources, &targets], false)).transpose()?;
        let matrices = 1 + usize::from(first_hop.is_some()) + usize::from(reversed.is_some());
        let bytes = row_bytes(&nodes) + matrices * weights.len() * (4 + size_of::<T>());
        let owner = stored_nodes.owner(1, &x.values).unwrap_or_else(|| Arc::new(()));
        Ok((
            Self {
                nodes,
                x,
                width,
                owner,
                graph: Arc::new(graph),
                first_hop,
                reversed: reversed.map(Arc::new),
                constant: OnceLock::new(),
            },
            bytes,
        ))
    }

    pub fn features(&self, call: &Call) -> Result<Matrix<'_, T>> {
        Ok(call
            .check(Matrix::new(&self.x.values, self.x.rows, self.width))?
            .owned_by(Some(&self.owner)))
    }

    pub fn constant(&self) -> &Arc<Constant> {
        let parts = vec![(self.x.values.inner().clone(), Some(self.owner.clone()))];
        self.constant
            .get_or_init(|| Constant::stacked(T::FLOAT_TYPE, Some(self.width), parts, None))
    }

    pub fn propagate(&self, call: &Call) -> Result<Vec<ArrayRef>> {
        let hops = call.arguments.count("hops", 1, 1..=MOST_HOPS)?;
        let reduce = call.arguments.choice("reduce", &REDUCTIONS)?;
        let reduce = if reduce == Reduce::Mean && hops > 1 { Reduce::Sum } else { reduce };
        let first_hop = self.first_hop.as_ref().unwrap_or(&self.graph);
        let data = [self.features(call)?.into(), first_hop.into(), (&*self.graph).into()];
        let mut program = Program::default();
        let x = program.push(Node::Vectors(0));
        let x = (0..hops)
            .fold(x, |x, hop| program.push(Node::Reduce(reduce, x, if hop == 0 { 1 } else { 2 })));
        let values = call.values_of::<T>((&program, x), &data)?;
        let result = TensorType::of(call.schema.field(1).data_type())
            .unwrap_or(TensorType { dtype: T::FLOAT_TYPE, shape: Shape::Vector(None) });
        Ok(vec![
            self.nodes.column(0).clone(),
            dense_column(result, Shape::Vector(self.width), self.x.rows, values, None)?,
        ])
    }
}

/// What a call of `propagate` does, for a caller that computes it by itself.
pub(crate) struct Hops {
    pub count: usize,
    pub reduce: Reduce,
    pub sources: Vec<u32>,
    pub targets: Vec<u32>,
    pub weights: Vec<f64>,
}

impl Hops {
    /// `tables` are the edges, and the ids of the nodes. Runs on the current rayon pool.
    pub fn new(
        arguments: &Arguments,
        id_type: &DataType,
        tables: &[RecordBatch; 2],
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let name = arguments.function.name();
        let numbering = Numbering::new(name, id_type, tables, memory)?;
        let (sources, targets, weights) =
            entries(name, &numbering, tables[1].num_rows(), Weighting::of(arguments)?)?;
        let (count, reduce) =
            (arguments.count("hops", 1, 1..=MOST_HOPS)?, arguments.choice("reduce", &REDUCTIONS)?);
        Ok(Self { count, reduce, sources, targets, weights })
    }
}

/// The source row, the target row and the normalised weight of each.
fn entries(
    name: &str,
    numbering: &Numbering,
    nodes: usize,
    weighting: Weighting,
) -> Result<(Vec<u32>, Vec<u32>, Vec<f64>)> {
    let mut entries = (Vec::new(), Vec::new(), Vec::new());
    let (from, to) = numbering.ends();
    for (edge, (&from, &to)) in from.iter().zip(to).enumerate() {
        if let Some((from, to)) = numbering.node_row(from).zip(numbering.node_row(to)) {
            let weight = numbering.weights.as_ref().map_or(1.0, |weights| weights.value(edge));
            entries.extend(
                [(from, to, weight)]
                    .into_iter()
                    .chain((weighting.undirected && from != to).then_some((to, from, weight))),
            );
        }
    }
    entries
        .extend((0..nodes as u32).filter(|_| weighting.self_loops).map(|node| (node, node, 1.0)));

    let (sources, targets, weights): &mut (Vec<u32>, Vec<u32>, Vec<f64>) = &mut entries;
    let mut degrees = vec![0.0; nodes];
    targets.iter().zip(&*weights).for_each(|(&target, weight)| degrees[target as usize] += weight);
    for ((weight, &source), &target) in weights.iter_mut().zip(&*sources).zip(&*targets) {
        let divisor = match weighting.normalize {
            Normalize::None => 1.0,
            Normalize::Row => degrees[target as usize],
            Normalize::Symmetric => {
                degrees[target as usize].sqrt() * degrees[source as usize].sqrt()
            }
        };
        *weight = match divisor {
            0.0 => 0.0,
            f64::INFINITY => f64::NAN,
            _ => *weight / divisor,
        };
    }
    if weighting.normalize != Normalize::None && weights.iter().any(|weight| !weight.is_finite()) {
        return exec_err!(
            "{name}: edges cannot be normalised where a weighted degree is negative or not finite"
        );
    }
    Ok(entries)
}
