//! Cuts a program into stages. A product and a reduction by group each get one. All else is fused into
//! maps, so that what lies between a gather and a distance, say, is never written to memory.

use super::node::{Node, Program, Value};
use super::shapes::Shape;
use crate::ops::Reduce;
use crate::ops::map::{Formula, Term, TermKind};
use crate::tensor::{Dtype, FloatType};

/// A larger formula is cut in two. With an index for each of its loads, it needs at most 15 bindings.
const MOST_LOADS: usize = 7;
const MOST_TERMS: usize = 48;

/// A value that is in memory, and the index by which a map reads its rows.
pub(super) type Load = (Value, Option<usize>);

pub(super) enum Kernel {
    Map(Formula, Vec<Load>),
    Product([Value; 2], bool),
    Reduce(Reduce, Value, usize),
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
            Kernel::Product([rows, matrix], _) => vec![(*rows, true), (*matrix, false)],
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
        let is_computed = fuser.is_stored[value.0] && !program.nodes[value.0].operands().is_empty();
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
            Node::Apply(..) | Node::Slice(..) | Node::Concat(_) | Node::Cast(..) | Node::Gather(..)
        );
        for operand in operands {
            readers[operand.0] += 1;
            is_stored[operand.0] |= match node {
                Node::Product(..) | Node::Reduce(..) | Node::Gather(..) => true,
                // A map computes in one type, and converts only what it loads.
                Node::Cast(..) => !matches!(nodes[operand.0], Node::Gather(..)),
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
    for (at, node) in nodes.iter().enumerate().filter(|(at, _)| is_needed[*at]) {
        let is_load = matches!(node, Node::Cast(..) | Node::Gather(..));
        is_stored[at] |= readers[at] > 1 && !is_load;
        let size = |is_stored: &[bool]| {
            let of = |operand: &Value| if is_stored[operand.0] { (1, 1) } else { sizes[operand.0] };
            formula_operands(node)
                .iter()
                .map(of)
                .fold((0, 1), |sum, it| (sum.0 + it.0, sum.1 + it.1))
        };
        if matches!(size(&is_stored), (loads, terms) if loads > MOST_LOADS || terms > MOST_TERMS) {
            node.operands().iter().for_each(|operand| is_stored[operand.0] = true);
        }
        sizes[at] = size(&is_stored);
    }
    is_stored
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
        if self.shapes[value.0].dtype == Dtype::F64 { FloatType::F64 } else { FloatType::F32 }
    }

    fn step(&self, result: Value) -> Step {
        let (mut float, mut loads) = (self.float(result), Vec::new());
        let kernel = match self.nodes[result.0] {
            Node::Product(pair, is_transposed) => Kernel::Product(pair, is_transposed),
            Node::Reduce(reduce, source, sparse) => Kernel::Reduce(reduce, source, sparse),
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
            Node::Gather(source, index) => return self.load((*source, Some(*index)), loads),
            _ => return self.load((value, None), loads),
        };
        Term { width: self.shapes[value.0].width, kind }
    }
}
