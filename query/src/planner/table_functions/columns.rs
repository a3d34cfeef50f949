//! The columns that a function reads from its relations, and those that it gives.

use std::sync::Arc;

use compute_bridge::FloatType;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::edges;
use crate::functions::table_functions::Function;
use crate::types::tensor::{Shape, TensorType, sql_name};

pub(super) fn columns_read(
    function: Function,
    relation: &str,
    plan: LogicalPlan,
    may_be_weighted: bool,
) -> Result<LogicalPlan> {
    let (least, form) = match (relation, function) {
        ("edges", _) if function.ignores_weights() => (2, "src, dst"),
        ("edges", _) => (2, "src, dst [, weight]"),
        (_, Function::KMeans) => (1, "vector"),
        (_, Function::Bm25) => (2, "id, text"),
        ("nodes", Function::TrainGcn) => (3, "id, x, label"),
        ("nodes", _) if function.takes_vectors() => (2, "id, x"),
        ("nodes" | "sources", _) => (1, "id"),
        ("pairs", _) => (2, "source, target"),
        ("personalize", _) => (1, "id [, share]"),
        _ => (5, "layer, unit, label, weights, bias"),
    };
    let names = form.split([' ', ',', '[', ']']).filter(|name| !name.is_empty());
    let schema = plan.schema();
    let positions = match relation {
        "edges" => edges::columns(function, schema.fields(), may_be_weighted),
        "pairs" => edges::columns(function, schema.fields(), false).into_iter().take(2).collect(),
        _ => (0..schema.fields().len().min(names.clone().count())).collect(),
    };
    let suits = |(name, field): (&str, &Arc<Field>)| match name {
        "text" => {
            field.data_type().is_string()
                || field.data_type().is_null()
                || matches!(field.data_type(), DataType::Dictionary(_, values) if values.is_string())
        }
        "id" if function == Function::Bm25 => true,
        "x" | "weights" | "vector" => matches!(
            TensorType::of(field.data_type()),
            Some(TensorType { shape: Shape::Vector(_), .. })
        ),
        "weight" | "share" | "bias" | "layer" | "unit" => field.data_type().is_numeric(),
        _ => !field.data_type().is_nested() && !field.data_type().is_floating(),
    };
    let fields = positions.iter().map(|&at| schema.field(at));
    if fields.len() < least || !names.clone().zip(fields.clone()).all(suits) {
        let rule = match names.zip(fields.clone()).find(|&column| !suits(column)) {
            Some(("weight" | "share", _)) => "; a weight or a share must be a number",
            Some(("src" | "dst" | "id" | "source" | "target", _)) => {
                "; an id cannot be a float or a nested value, so CAST it"
            }
            _ => "",
        };
        let given = fields.map(|field| format!("{} {}", field.name(), sql_name(field.data_type())));
        let given = Vec::from_iter(given).join(", ");
        return Err(function.misuse(
            match positions.into_iter().enumerate().all(|(a, b)| a == b) {
                true => format!(
                    "{relation} is read by position as ({form}), but starts with ({given}){rule}"
                ),
                false => {
                    format!("{relation} is read as ({form}), but those columns are ({given}){rule}")
                }
            },
        ));
    }
    let columns: Vec<_> =
        positions.iter().map(|&at| Expr::Column(schema.qualified_field(at).into())).collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// The type that the ids of the edges and the nodes are compared in.
pub(super) fn id_type(function: Function, relations: &[LogicalPlan]) -> Result<DataType> {
    let ids = relations[0].schema().fields()[..2]
        .iter()
        .chain(relations.get(1).map(|nodes| nodes.schema().field(0)));
    let plain = |data_type: &DataType| {
        if let DataType::Dictionary(_, values) = data_type {
            DataType::clone(values)
        } else {
            data_type.clone()
        }
    };
    ids.map(|field| plain(field.data_type())).try_fold(DataType::Null, |so_far, next| {
        let common = comparison_coercion(&so_far, &next).filter(|_| {
            so_far.is_null() || next.is_null() || so_far.is_string() == next.is_string()
        });
        common.ok_or_else(|| {
            function.misuse(format!(
                "the ids are of both {} and {}; CAST them to one type",
                sql_name(&so_far),
                sql_name(&next)
            ))
        })
    })
}

pub(super) fn result_columns(
    function: Function,
    relations: &[LogicalPlan],
    graph_inputs: usize,
) -> Result<Vec<(&'static str, DataType)>> {
    let Some(first) = relations.first().map(|it| it.schema().field(0).data_type()) else {
        return Ok(vec![("i", DataType::Int64), ("j", DataType::Int64), ("v", DataType::Float32)]);
    };
    match (function, TensorType::of(first)) {
        (Function::KMeans, Some(vector)) => {
            return Ok(vec![
                ("cluster", DataType::Int64),
                ("centroid", vector.data_type()),
                ("size", DataType::Int64),
            ]);
        }
        (Function::KMeans | Function::Bm25, _) => {
            return Ok(vec![("id", first.clone()), ("score", DataType::Float64)]);
        }
        _ => {}
    }
    let (id, type_of) =
        (id_type(function, &relations[..graph_inputs])?, |relation: usize, column: usize| {
            relations.get(relation)?.schema().fields().get(column).map(|field| field.data_type())
        });
    // As in `w * x`, integer weights take the vectors' precision.
    let inputs =
        [type_of(1, 1), type_of(0, 2).filter(|weight| !weight.is_integer()), type_of(2, 3)];
    let dtype: FloatType =
        TensorType::widest(inputs.into_iter().flatten().filter_map(TensorType::of));
    let (open, own) = (TensorType { dtype, shape: Shape::Vector(None) }, |relation, column| {
        type_of(relation, column).cloned().unwrap_or(DataType::Null)
    });
    Ok(match function {
        Function::PageRank => vec![("id", id), ("rank", DataType::Float64)],
        Function::Bfs => vec![("id", id), ("distance", DataType::Int64)],
        Function::Sssp => vec![("id", id), ("distance", DataType::Float64)],
        Function::Wcc | Function::Scc => vec![("id", id.clone()), ("component", id)],
        Function::Cdlp => vec![("id", id.clone()), ("label", id)],
        Function::Lcc => vec![("id", id), ("coefficient", DataType::Float64)],
        Function::Leiden => vec![("id", id.clone()), ("community", id)],
        Function::KCore => vec![("id", id), ("core", DataType::Int64)],
        Function::Triangles => vec![("id", id), ("triangles", DataType::Int64)],
        Function::Betweenness => vec![("id", id), ("centrality", DataType::Float64)],
        Function::Jaccard => {
            vec![("id", id.clone()), ("other", id), ("similarity", DataType::Float64)]
        }
        Function::ShortestPath => vec![
            ("source", id.clone()),
            ("target", id.clone()),
            ("distance", DataType::Float64),
            ("path", DataType::new_list(id, true)),
        ],
        Function::Propagate => vec![
            ("id", own(1, 0)),
            ("x", TensorType { dtype, ..TensorType::of(&own(1, 1)).unwrap_or(open) }.data_type()),
        ],
        Function::TrainGcn => vec![
            ("layer", DataType::Int64),
            ("unit", DataType::Int64),
            ("label", own(1, 2)),
            ("weights", open.data_type()),
            ("bias", open.element_type()),
        ],
        Function::KMeans | Function::Bm25 | Function::Grad | Function::RandomMatrix => {
            return internal_err!("{function:?} has no graph");
        }
        Function::PredictGcn => {
            vec![("id", own(1, 0)), ("label", own(2, 2)), ("scores", open.data_type())]
        }
    })
}
