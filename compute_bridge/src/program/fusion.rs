//! Cuts a program into stages. A product and a reduction by group each get one. All else is fused into
//! maps, so that what lies between a gather and a distance, say, is never written to memory.

use super::node::{Node, Program, Value};
use super::shapes::Shape;
use crate::ops::Reduce;
use crate::ops::map::{Formula, Term, TermKind};
use crate::tensor::{Dtype, FloatType, Function};

/// A larger formula is cut in two. With an index for each of its loads, it needs at most 15 bindings.
const MOST_LOADS: usize = 7;
/// A scatter has three bindings more.
const MOST_SCATTERED_LOADS: usize = 5;
const MOST_TERMS: usize = 48;

/// A value that is in memory, and the index by which a map reads its rows.
pub(super) type Load = (Value, Option<usize>);

pub(super) enum Kernel {
    Map(Formula, Vec<Load>),
    Product([Value; 2], bool),
    GroupedProduct([Value; 2], bool, usize),
    Cross([Value; 2]),
    GroupCross([Load; 2], bool, usize),
    Reduce(Reduce, Value, usize),
    /// Of the rows of a formula, by an index.
    Scatter(Reduce, Formula, Vec<Load>, usize),
}

pub(super) struct Step {
    pub result: Value,
    /// The type of its arithmetic.
    pub float: FloatType,
    pub kernel: Kernel,
}

impl Step {
    /// Each value that it reads, and whether it reads only the row that it is computing.
    pub fn reads(&self) -> Vec<(Value, bool)> {
        match &self.kernel {
            Kernel::Map(_, loads) => {
                loads.iter().map(|&(value, index)| (value, index.is_none())).collect()
            }
            Kernel::Product([rows, matrix], _) | Kernel::GroupedProduct([rows, matrix], ..) => {
                vec![(*rows, true), (*matrix, false)]
            }
            Kernel::Cross(pair) => pair.map(|value| (value, false)).into(),
            Kernel::GroupCross(loads, ..) => loads.map(|(value, _)| (value, false)).into(),
            Kernel::Scatter(_, _, loads, _) => {
                loads.iter().map(|&(value, _)| (value, false)).collect()
            }
            Kernel::Reduce(_, source, _) => vec![(*source, false)],
        }
    }
}

/// The steps that compute `outputs`, in order.
pub(super) fn fuse(program: &Program, shapes: &[Shape], outputs: &[Value]) -> Vec<Step> {
    let fuser =
        Fuser { nodes: &program.nodes, shapes, is_stored: stored_values(program, shapes, outputs) };
    let is_needed = program.needed_for(outputs);
    let has_step = |&value: &Value| {
        let is_view = matches!(
            program.nodes[value.0],
            Node::Vectors(_) | Node::Scalars(_) | Node::Reshape(..)
        );
        let is_computed = fuser.is_stored[value.0] && !is_view;
        is_needed[value.0] && (is_computed || outputs.contains(&value))
    };
    (0..program.nodes.len()).map(Value).filter(has_step).map(|value| fuser.step(value)).collect()
}

/// For each node, whether its value is in memory.
fn stored_values(program: &Program, shapes: &[Shape], outputs: &[Value]) -> Vec<bool> {
    let (nodes, is_needed) = (&program.nodes, program.needed_for(outputs));
    let mut is_stored = vec![false; nodes.len()];
    outputs.iter().for_each(|output| is_stored[output.0] = true);
    let mut readers = vec![0; nodes.len()];
    for (at, node) in nodes.iter().enumerate().filter(|(at, _)| is_needed[*at]) {
        let operands = distinct_operands(node);
        is_stored[at] |= !matches!(
            node,
            Node::Apply(..)
                | Node::Slice(..)
                | Node::Concat(_)
                | Node::Cast(..)
                | Node::Gather(..)
                | Node::Matmul(..)
                | Node::Transpose(..)
        );
        // A map reads an index at its own row, and so cannot repeat a lone row that is gathered.
        is_stored[at] |= matches!(node, Node::Gather(..)) && shapes[at].rows == 1;
        for operand in operands {
            readers[operand.0] += 1;
            is_stored[operand.0] |= match node {
                Node::Product(..)
                | Node::GroupedProduct(..)
                | Node::Cross(_)
                | Node::Reduce(..)
                | Node::Gather(..)
                | Node::Reshape(..) => true,
                // A map computes in one type, and converts only what it loads.
                // What is compared with its own maximum must not be computed twice.
                Node::Cast(..) | Node::Apply(Function::Equal, _) | Node::GroupCross(..) => {
                    !matches!(nodes[operand.0], Node::Gather(..))
                }
                // A product reads each element of its operands many times, also through a transpose.
                Node::Matmul(..) | Node::Transpose(..) => !is_load(&nodes[operand.0]),
                Node::Distance(_, [a, b]) => {
                    let is_widened = shapes[a.0].dtype != shapes[b.0].dtype
                        && shapes[operand.0].dtype == Dtype::F32;
                    is_widened && !matches!(nodes[operand.0], Node::Gather(..))
                }
                _ => false,
            };
        }
    }
    // The loads and terms of each value's formula.
    let mut sizes = vec![(1, 1); nodes.len()];
    let mut gathers_vectors = vec![false; nodes.len()];
    for (at, node) in nodes.iter().enumerate().filter(|(at, _)| is_needed[*at]) {
        gathers_vectors[at] = shapes[at].width > 1
            && (matches!(node, Node::Gather(..))
                || node.operands().iter().any(|it| gathers_vectors[it.0] && !is_stored[it.0]));
        // The backward pass reads most values again. It must not make training hold a vector for each pair.
        let is_recomputed = is_load(node) || (program.is_relaxed && gathers_vectors[at]);
        is_stored[at] |= readers[at] > 1 && !is_recomputed;
        let most_loads =
            if let Node::Scatter(..) = node { MOST_SCATTERED_LOADS } else { MOST_LOADS };
        let size = |is_stored: &[bool]| {
            let of = |operand: &Value| if is_stored[operand.0] { (1, 1) } else { sizes[operand.0] };
            formula_operands(node)
                .iter()
                .map(of)
                .fold((0, 1), |sum, it| (sum.0 + it.0, sum.1 + it.1))
        };
        if matches!(size(&is_stored), (loads, terms) if loads > most_loads || terms > MOST_TERMS) {
            node.operands().iter().for_each(|operand| is_stored[operand.0] = true);
        }
        sizes[at] = size(&is_stored);
    }
    is_stored
}

/// Whether each of its elements is just one of its operand's.
fn is_load(node: &Node) -> bool {
    matches!(node, Node::Cast(..) | Node::Gather(..) | Node::Transpose(..))
}

fn distinct_operands(node: &Node) -> &[Value] {
    match node.operands() {
        all @ [a, b] if a == b => &all[..1],
        all => all,
    }
}

fn formula_operands(node: &Node) -> &[Value] {
    match node {
        Node::Apply(function, pair) => &pair[..function.parameters().len()],
        other => other.operands(),
    }
}

struct Fuser<'a> {
    nodes: &'a [Node],
    shapes: &'a [Shape],
    is_stored: Vec<bool>,
}

impl Fuser<'_> {
    fn float(&self, value: Value) -> FloatType {
        self.shapes[value.0].float()
    }

    fn step(&self, result: Value) -> Step {
        let (mut float, mut loads) = (self.float(result), Vec::new());
        let kernel = match self.nodes[result.0] {
            Node::Product(pair, is_transposed) => Kernel::Product(pair, is_transposed),
            Node::Reduce(reduce, source, sparse) => Kernel::Reduce(reduce, source, sparse),
            Node::GroupedProduct(pair, is_transposed, index) => {
                Kernel::GroupedProduct(pair, is_transposed, index)
            }
            Node::Cross(pair) => Kernel::Cross(pair),
            Node::GroupCross(pair, is_mean, sparse) => {
                let load = |value: Value| match self.nodes[value.0] {
                    Node::Gather(source, index) if !self.is_stored[value.0] => {
                        (source, Some(index))
                    }
                    _ => (value, None),
                };
                Kernel::GroupCross(pair.map(load), is_mean, sparse)
            }
            Node::Solve(pair) => {
                Kernel::Map(Formula::Solve(pair.map(|x| self.operand(x, &mut loads))), loads)
            }
            Node::Scatter(reduce, x, index) => {
                Kernel::Scatter(reduce, Formula::Each(self.operand(x, &mut loads)), loads, index)
            }
            Node::Row(function, x) => {
                float = self.float(x);
                Kernel::Map(Formula::Row(function, self.operand(x, &mut loads)), loads)
            }
            Node::Distance(metric, [a, b]) => {
                float = self.float(a).max(self.float(b));
                let terms = [a, b].map(|x| self.operand(x, &mut loads));
                Kernel::Map(Formula::Distance(metric, terms), loads)
            }
            _ => Kernel::Map(Formula::Each(self.term(result, &mut loads)), loads),
        };
        Step { result, float, kernel }
    }

    fn operand(&self, value: Value, loads: &mut Vec<Load>) -> Term {
        if self.is_stored[value.0] {
            self.load((value, None), loads)
        } else {
            self.term(value, loads)
        }
    }

    fn load(&self, load: Load, loads: &mut Vec<Load>) -> Term {
        let number = loads.iter().position(|known| *known == load).unwrap_or_else(|| {
            loads.push(load);
            loads.len() - 1
        });
        Term { width: self.shapes[load.0.0].width, kind: TermKind::Load(number) }
    }

    /// How `value` is computed from its operands.
    fn term(&self, value: Value, loads: &mut Vec<Load>) -> Term {
        let node = &self.nodes[value.0];
        let mut operand = |&x: &Value| self.operand(x, loads);
        let kind = match node {
            Node::Cast(x, _) => return operand(x),
            Node::Apply(function, _) => {
                TermKind::Apply(*function, formula_operands(node).iter().map(operand).collect())
            }
            Node::Slice(x, columns) => TermKind::Slice(Box::new(operand(x)), columns.start),
            Node::Concat(pair) => TermKind::Concat(Box::new(pair.each_ref().map(operand))),
            Node::Matmul(pair, sizes) => {
                TermKind::Matmul(Box::new(pair.each_ref().map(operand)), *sizes)
            }
            Node::Transpose(x, height) => TermKind::Transpose(Box::new(operand(x)), *height),
            Node::Gather(source, index) => return self.load((*source, Some(*index)), loads),
            _ => return self.load((value, None), loads),
        };
        Term { width: self.shapes[value.0].width, kind }
    }
}
