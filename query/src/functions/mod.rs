//! Scalar functions of vectors and matrices. Each is right by itself, with no rule to help it.

pub(crate) mod aggregates;
mod constructors;
mod distance;
mod elementwise;
mod gemm;
pub(crate) mod graphs;
mod group_softmax;
mod length;
mod linear_algebra;
mod manual;
mod simple;
mod solvers;
mod unary;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::distance::Distance;
pub(crate) use self::elementwise::{Arithmetic, Elementwise};
pub(crate) use self::gemm::GemmFunction;
pub(crate) use self::group_softmax::{GroupSoftmax, softmax_in_place};
pub(crate) use self::manual::{Entry, Topic};
pub(crate) use self::simple::SimpleFunction;
pub(crate) use self::unary::RELU;
use crate::exprs::Xor;
use crate::runtime::Engine;

pub(crate) const TOPICS: &[Topic] = &[
    ("Vectors and matrices", &[gemm::MANUAL, unary::MANUAL, constructors::MANUAL]),
    ("Distances", &[distance::MANUAL]),
    ("Solvers", &[solvers::MANUAL]),
    ("Windows", &[group_softmax::MANUAL]),
    ("Others", &[length::MANUAL, OPERATORS_MANUAL]),
];

pub(crate) fn all(engine: &Arc<Engine>) -> impl Iterator<Item = ScalarUDF> {
    let simple = unary::FUNCTIONS.iter().chain(constructors::FUNCTIONS).chain(solvers::FUNCTIONS);
    simple
        .map(|definition| SimpleFunction::new(definition, engine.clone()).into())
        .chain(Distance::all().map(ScalarUDF::from))
        .chain([GemmFunction::new(engine.clone()).into()])
        .chain([length::Length::new().into(), Xor::new().into()])
}

const OPERATORS_MANUAL: &[Entry] = &[
    Entry {
        call: "equals_any(x, list)",
        about: "`x = ANY(list)`, as EXPLAIN shows it.",
        example: "SELECT equals_any(2, [1, 2]) AS found",
    },
    Entry {
        call: "xor(a, b)",
        about: "The exclusive or of the bits of two integers. The operator `^` is a power.",
        example: "SELECT xor(6, 3) AS bits",
    },
];
