//! The four distances, and the other ways to write them.

use std::convert::identity;
use std::sync::Arc;

use compute_bridge::{Metric, with_float};
use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_err};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::manual::Entry;
use super::overload::{Arguments, Overload};
use super::reshape::Reshape;
use crate::exprs::for_rows;
use crate::types::Tensors;
use crate::types::tensor::{Real, Shape, TensorType, sql_names};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "l2_distance(a, b)",
        about: "The Euclidean distance. Also `a <-> b`, `array_distance` and `list_distance`.",
        example: "SELECT l2_distance([0, 0], [3, 4]) AS distance",
    },
    Entry {
        call: "l1_distance(a, b)",
        about: "The sum of absolute differences. Also `a <+> b`.",
        example: "SELECT l1_distance([0, 0], [3, 4]) AS distance",
    },
    Entry {
        call: "cosine_distance(a, b)",
        about: "From 0 to 2, and NULL if either vector is all zeros or empty. Also `a <=> b`, `array_cosine_distance` and `list_cosine_distance`.",
        example: "SELECT cosine_distance([1, 0], [0, 5]) AS distance",
    },
    Entry {
        call: "cosine_similarity(a, b)",
        about: "`1 - cosine_distance(a, b)`. Also `array_cosine_similarity` and `list_cosine_similarity`.",
        example: "SELECT cosine_similarity([1, 0], [5, 0]) AS similarity",
    },
    Entry {
        call: "inner_product(a, b)",
        about: "The sum of products. Also `dot_product`, `array_inner_product`, `array_dot_product`, `list_inner_product` and `list_dot_product`. With the other sign it is `a <#> b`, `array_negative_inner_product` and `list_negative_inner_product`.",
        example: "SELECT inner_product([1, 2], [3, 4]) AS product",
    },
];

/// What a spelling makes of its distance.
type Finish = fn(Expr) -> Expr;

/// They take the place of DataFusion's functions, under all of its names. A metric's own is first.
const SPELLINGS: &[(Metric, Finish, &[&str])] = &[
    (Metric::L2, identity, &["l2_distance", "array_distance", "list_distance", "<->"]),
    (Metric::L1, identity, &["l1_distance", "<+>"]),
    (
        Metric::Cosine,
        identity,
        &["cosine_distance", "array_cosine_distance", "list_cosine_distance", "<=>"],
    ),
    (
        Metric::Cosine,
        |distance| lit(1.0) - distance,
        &["cosine_similarity", "array_cosine_similarity", "list_cosine_similarity"],
    ),
    (
        Metric::InnerProduct,
        identity,
        &[
            "inner_product",
            "dot_product",
            "array_inner_product",
            "array_dot_product",
            "list_inner_product",
            "list_dot_product",
        ],
    ),
    (
        Metric::InnerProduct,
        |product| -product,
        &["array_negative_inner_product", "list_negative_inner_product", "<#>"],
    ),
];

/// The functions and operators whose names are `wanted`.
pub(super) fn overloads(wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = Overload> {
    let spellings = SPELLINGS
        .iter()
        .flat_map(|&(metric, finish, names)| names.iter().map(move |&name| (name, metric, finish)));
    spellings.filter(move |(name, ..)| wanted(name)).map(|(name, metric, finish)| {
        Overload::new(name, move |arguments| {
            let Arguments { exprs, types } = arguments.read_text(|_, _| Some(Shape::Vector(None)));
            // A model gives one query's vector as a matrix of one row.
            let vector = |(value, own): (Expr, &DataType)| match TensorType::of_list(own) {
                Some(own @ TensorType { shape: Shape::Matrix(Some(1), len), .. }) => {
                    let row = Reshape::new(TensorType { shape: Shape::Vector(len), ..own });
                    ScalarUDF::from(row).call(vec![value, make_array(vec![lit(-1i64)])])
                }
                _ => value,
            };
            let vectors = exprs.into_iter().zip(&types).map(vector).collect();
            Ok(finish(ScalarUDF::from(Distance::new(metric)).call(vectors)))
        })
    })
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Distance {
    pub name: &'static str,
    pub metric: Metric,
    signature: Signature,
}

impl Distance {
    pub fn new(metric: Metric) -> Self {
        let own = SPELLINGS.iter().find(|spelling| spelling.0 == metric);
        let name = own.map_or("distance", |(.., names)| names[0]);
        Self { name, metric, signature: Signature::user_defined(Volatility::Immutable) }
    }

    /// The operator with this symbol, such as `<->`.
    pub fn operator(symbol: &str) -> Option<ScalarUDF> {
        overloads(|name| name == symbol).next().map(ScalarUDF::from)
    }

    pub fn unequal_lengths(&self, a: usize, b: usize) -> DataFusionError {
        exec_datafusion_err!("{}: the shapes [{a}] and [{b}] differ", self.name)
    }

    fn compute<A: Real, B: Real>(
        &self,
        a: &ColumnarValue,
        b: &ColumnarValue,
        rows: usize,
    ) -> Result<ArrayRef> {
        let a = Tensors::<A>::of_argument(self.name, a)?;
        let b = Tensors::<B>::of_argument(self.name, b)?;
        let distance = |row| match a.if_sound(row).zip(b.if_sound(row)) {
            Some((a, b)) if a.len() != b.len() => Err(self.unequal_lengths(a.len(), b.len())),
            pair => Ok(pair.and_then(|(a, b)| self.metric.between(a, b))),
        };
        Ok(Arc::new((0..rows).map(distance).collect::<Result<Float64Array>>()?))
    }
}

impl ScalarUDFImpl for Distance {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let is_vector = |argument: &DataType| {
            argument.is_null()
                || matches!(
                    TensorType::of(argument),
                    Some(TensorType { shape: Shape::Vector(_), .. })
                )
        };
        if types.len() != 2 || !types.iter().all(is_vector) {
            let given = sql_names(types);
            return plan_err!("{}(a, b) takes two vectors, not ({given})", self.name);
        }
        Ok(DataType::Float64)
    }

    /// Without a typed range, DataFusion cannot plan a window that is ordered by `-inner_product(…)`.
    fn evaluate_bounds(&self, _: &[&Interval]) -> Result<Interval> {
        Interval::make_unbounded(&DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // In ORDER BY, nothing has asked for the type before.
        self.return_type(&Vec::from_iter(call.args.iter().map(ColumnarValue::data_type)))?;
        let (a, b) = (&call.args[0], &call.args[1]);
        let [a_dtype, b_dtype] =
            [a, b].map(|argument| TensorType::widest(TensorType::of(&argument.data_type())));
        for_rows(
            &call,
            |rows| with_float!(a_dtype, A => with_float!(b_dtype, B => self.compute::<A, B>(a, b, rows))),
        )
    }
}

/// A spec names the function.
impl serde::Serialize for Distance {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> serde::Deserialize<'de> for Distance {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known =
            SPELLINGS.iter().map(|&(metric, ..)| Self::new(metric)).find(|it| it.name == name);
        known.ok_or_else(|| serde::de::Error::custom(format!("{name} is no distance")))
    }
}
