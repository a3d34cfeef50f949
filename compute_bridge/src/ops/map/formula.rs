//! What one fused stage computes for each row.

use crate::tensor::{Function, Metric, RowFunction};

/// A vector or a row-major matrix, as a tree over the operands. One of width 1 is repeated along a wider one.
#[derive(Debug, Clone)]
pub(crate) struct Term {
    pub width: usize,
    pub kind: TermKind,
}

#[derive(Debug, Clone)]
pub(crate) enum TermKind {
    /// An operand's row, converted to the type of the arithmetic.
    Load(usize),
    Apply(Function, Vec<Term>),
    /// From this column on.
    Slice(Box<Term>, usize),
    Concat(Box<[Term; 2]>),
    /// Of an m × k matrix and a k × n one.
    Matmul(Box<[Term; 2]>, [usize; 3]),
    /// Of a matrix with this many rows.
    Transpose(Box<Term>, usize),
}

#[derive(Debug, Clone)]
pub(crate) enum Formula {
    Each(Term),
    /// The function's `reduce`.
    Row(RowFunction, Term),
    Distance(Metric, [Term; 2]),
    /// As [`Node::Solve`](crate::Node::Solve).
    Solve([Term; 2]),
}

impl Term {
    pub fn parts(&self) -> &[Self] {
        match &self.kind {
            TermKind::Load(_) => &[],
            TermKind::Apply(_, parts) => parts,
            TermKind::Slice(whole, _) | TermKind::Transpose(whole, _) => {
                std::slice::from_ref(whole)
            }
            TermKind::Concat(parts) | TermKind::Matmul(parts, _) => &**parts,
        }
    }

    /// This term and all below it.
    fn collect<'a>(&'a self, all: &mut Vec<&'a Self>) {
        all.push(self);
        self.parts().iter().for_each(|part| part.collect(all));
    }
}

impl Formula {
    pub fn roots(&self) -> &[Term] {
        match self {
            Self::Each(term) | Self::Row(_, term) => std::slice::from_ref(term),
            Self::Distance(_, terms) | Self::Solve(terms) => terms,
        }
    }

    pub fn terms(&self) -> Vec<&Term> {
        let mut all = Vec::new();
        self.roots().iter().for_each(|root| root.collect(&mut all));
        all
    }

    /// Each with the width that it is applied to.
    pub fn functions(&self) -> impl Iterator<Item = (Function, usize)> {
        self.terms().into_iter().filter_map(|term| match term.kind {
            TermKind::Apply(function, _) => Some((function, term.width)),
            _ => None,
        })
    }

    /// Those of its products and of its elimination, for one row.
    pub fn multiplications(&self) -> usize {
        let of_term = |term: &Term| match term.kind {
            TermKind::Matmul(_, [m, k, n]) => m * k * n,
            _ => 0,
        };
        let solving = match self {
            Self::Solve([a, b]) => a.width.isqrt() * (a.width / 3 + b.width),
            _ => 0,
        };
        solving + self.terms().into_iter().map(of_term).sum::<usize>()
    }

    /// The values of one row of its result.
    pub fn result_width(&self) -> usize {
        match self {
            Self::Each(term) | Self::Solve([_, term]) => term.width,
            Self::Row(..) | Self::Distance(..) => 1,
        }
    }

    /// The formula in words, with `operand` for the name of each.
    pub fn describe(&self, operand: &dyn Fn(usize) -> String) -> String {
        let list =
            Vec::from_iter(self.roots().iter().map(|root| describe(root, operand))).join(", ");
        match self {
            Self::Each(_) => list,
            Self::Row(function, _) => format!("{}({list})", function.name()),
            Self::Distance(metric, _) => format!("{metric}({list})"),
            Self::Solve(_) => format!("solve({list})"),
        }
    }
}

fn describe(term: &Term, operand: &dyn Fn(usize) -> String) -> String {
    let parts = Vec::from_iter(term.parts().iter().map(|part| describe(part, operand)));
    match &term.kind {
        TermKind::Load(number) => operand(*number),
        TermKind::Apply(function, _) => match (function.name(), &parts[..]) {
            (symbol, [a, b]) if symbol.len() == 1 => format!("({a} {symbol} {b})"),
            (name, _) => format!("{name}({})", parts.join(", ")),
        },
        TermKind::Slice(_, start) => format!("{}[{}:{}]", parts[0], start + 1, start + term.width),
        TermKind::Concat(_) => format!("({})", parts.join(" || ")),
        TermKind::Matmul(..) => format!("({})", parts.join(" · ")),
        TermKind::Transpose(..) => format!("{}ᵀ", parts[0]),
    }
}
