//! Scalar functions of vectors and matrices. Each is right by itself, with no rule to help it.

pub(crate) mod aggregates;
mod along_rows;
mod constructors;
mod distance;
mod elementwise;
mod foreign;
mod gemm;
mod group_softmax;
mod hash;
mod json;
mod length;
mod linear_algebra;
mod manual;
mod overload;
mod parts;
mod reshape;
mod shapes;
mod simple;
mod solvers;
mod stencil;
pub(crate) mod table_functions;
mod text;

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::logical_expr::{ScalarUDF, lit};

pub(crate) use self::distance::Distance;
pub(crate) use self::elementwise::Elementwise;
pub(crate) use self::foreign::ForeignFunction;
pub use self::foreign::FunctionDefinition;
pub(crate) use self::gemm::GemmFunction;
pub(crate) use self::group_softmax::{GroupSoftmax, softmax_in_place};
pub(crate) use self::hash::StableHash;
pub(crate) use self::manual::{Entry, Topic};
use self::overload::Builtins;
pub(crate) use self::overload::{Arguments, Overload};
pub(crate) use self::parts::{Concat, Slice, vector_len};
pub(crate) use self::reshape::{RESHAPE, Reshape, fitted_shape};
use self::simple::Definition;
pub(crate) use self::simple::SimpleFunction;
pub(crate) use self::stencil::StencilFunction;
use crate::exprs::Xor;
use crate::runtime::Engine;
use crate::types::tensor::{Shape, sql_name};

/// The entries of the manual, by topic.
pub(crate) fn topics() -> [(&'static str, Vec<&'static [Entry]>); 8] {
    [
        (
            "Vectors and matrices",
            vec![
                gemm::MANUAL,
                shapes::MANUAL,
                reshape::MANUAL,
                constructors::MANUAL,
                stencil::MANUAL,
            ],
        ),
        ("Element by element", vec![elementwise::manual()]),
        ("Along a vector", vec![along_rows::MANUAL]),
        ("Distances", vec![distance::MANUAL]),
        ("Solvers", vec![solvers::MANUAL]),
        ("Windows", vec![group_softmax::MANUAL]),
        ("Text and JSON", vec![text::MANUAL, json::MANUAL]),
        ("Others", vec![length::MANUAL, hash::MANUAL, OPERATORS_MANUAL]),
    ]
}

/// Those that SQL calls by their own names.
const SIMPLE: [&[Definition]; 4] =
    [along_rows::FUNCTIONS, shapes::FUNCTIONS, constructors::FUNCTIONS, solvers::FUNCTIONS];

fn definitions() -> impl Iterator<Item = &'static Definition> {
    SIMPLE.into_iter().chain([along_rows::SHARED_FUNCTIONS, elementwise::FUNCTIONS]).flatten()
}

pub(crate) fn all(engine: &Arc<Engine>, builtins: &Builtins) -> Vec<ScalarUDF> {
    let simple = |definition| SimpleFunction::overload(definition, engine);
    let shared = along_rows::SHARED_FUNCTIONS.iter().map(|definition| {
        simple(definition).beside(builtins, |it| it.types.iter().any(|it| vector_len(it).is_some()))
    });
    (SIMPLE.into_iter().flatten().map(simple))
        .chain(shared)
        .chain(elementwise::overloads(engine, builtins))
        .chain(distance::overloads(|name| name.starts_with(char::is_alphabetic)))
        .chain([reshape::overload(), stencil::overload(engine), gemm_overload(engine), type_of()])
        .map(ScalarUDF::from)
        .chain([length::Length::new().into(), Xor::new().into(), StableHash::new().into()])
        .chain(text::all())
        .chain(json::all())
        .collect()
}

/// In `gemm`, a text whose rank cannot be seen is a matrix beside a vector, and otherwise a vector.
fn gemm_overload(engine: &Arc<Engine>) -> Overload {
    let gemm = ScalarUDF::from(GemmFunction::new(engine.clone()));
    let aliases = gemm.aliases().to_vec();
    let expected = |arguments: &Arguments, at: usize| {
        let other = arguments.tensor(at ^ 1).filter(|_| at < 2);
        Some(match other.map(|other| other.shape) {
            Some(Shape::Vector(_)) => Shape::Matrix(None, None),
            _ => Shape::Vector(None),
        })
    };
    Overload::new("gemm", move |arguments| Ok(gemm.call(arguments.read_text(expected).exprs)))
        .with_aliases(aliases)
}

fn type_of() -> Overload {
    Overload::new("typeof", |arguments| match &arguments.types[..] {
        [only] => Ok(lit(sql_name(only))),
        _ => plan_err!("typeof takes one value"),
    })
}

const OPERATORS_MANUAL: &[Entry] = &[
    Entry {
        call: "typeof(x)",
        about: "The name of a value's type, as DESCRIBE shows it.",
        example: "SELECT typeof('[1, 2]'::VECTOR(2)) AS name",
    },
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
