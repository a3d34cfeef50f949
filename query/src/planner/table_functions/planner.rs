//! From a call in a FROM clause to a node with typed columns.

use std::sync::Arc;

use compute_bridge::FloatType;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};

use super::gradient::{Gradient, column_query};
use super::relations::as_query;
use super::{TableFunction, edges};
use crate::compat::optimizer::NO_LIMIT;
use crate::exprs::build::extension;
use crate::functions::table_functions::{Function, RELATIONS};
use crate::planner::subqueries::with_final_types;
use crate::types::tensor::{Shape, TensorType, sql_name};

#[derive(Debug)]
pub(crate) struct TableFunctionPlanner;

impl RelationPlanner for TableFunctionPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let alias = match &relation {
            TableFactor::Table { alias, .. } | TableFactor::Function { alias, .. } => alias.clone(),
            _ => None,
        };
        let Some((function, arguments)) = as_call_of_ours(&mut relation) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let (mut relations, mut scalars) = (Vec::new(), Vec::new());
        for (parameter, argument) in bind(function, arguments)? {
            let Some(rank) = RELATIONS.iter().position(|&name| name == parameter) else {
                let value = context.sql_to_expr(argument.clone(), &DFSchema::empty());
                scalars.push((
                    parameter,
                    value.map_err(|cause| {
                        function.misuse(format!(
                            "{parameter} must be a constant or a parameter, even under LATERAL: {}",
                            cause.message()
                        ))
                    })?,
                ));
                continue;
            };
            let subquery = query_for(parameter, argument).ok_or_else(|| match parameter {
                "t.column" => {
                    function.misuse(format!("{argument} must name a column with its table"))
                }
                _ => function.misuse(format!("{parameter} must be a table's name or (SELECT …)")),
            })?;
            let plan = context.plan(TableFactor::Derived {
                lateral: false,
                subquery,
                alias: None,
                sample: None,
            })?;
            // The result's types follow from these, so they must be final.
            relations.push((rank, with_final_types(plan, context.context_provider().options())?));
        }
        relations.sort_by_key(|(rank, _)| *rank);
        let node = match (function, &relations[..]) {
            (Function::Grad, [(_, loss), (_, column)]) => Gradient::plan(loss.clone(), column)?,
            _ => node(function, relations, scalars)?,
        };
        // DataFusion would push a filter that names no column, such as `random() < 0.1`, into the edges.
        let plan = LogicalPlanBuilder::from(node).limit(0, Some(NO_LIMIT))?;
        let plan = if alias.is_none() { plan.alias(function.name())? } else { plan };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.build()?, alias))))
    }
}

/// Each of `relations` comes with its place in `RELATIONS`.
fn node(
    function: Function,
    relations: Vec<(usize, LogicalPlan)>,
    scalars: Vec<(&'static str, Expr)>,
) -> Result<LogicalPlan> {
    let may_be_weighted = scalars.iter().any(|(name, _)| *name == "weighted");
    let relations = relations
        .into_iter()
        .map(|(rank, plan)| columns_read(function, RELATIONS[rank], plan, may_be_weighted))
        .collect::<Result<Vec<_>>>()?;
    let fields = result_columns(function, &relations)?
        .into_iter()
        .map(|(name, data_type)| Field::new(name, data_type, true));
    let schema = Arc::new(DFSchema::from_unqualified_fields(fields.collect(), Default::default())?);
    Ok(extension(TableFunction { function, relations, scalars, schema }))
}

fn query_for(parameter: &str, argument: &ast::Expr) -> Option<Box<ast::Query>> {
    if parameter == "t.column" { column_query(argument) } else { as_query(argument) }
}

fn as_call_of_ours(relation: &mut TableFactor) -> Option<(Function, &mut [FunctionArg])> {
    let (TableFactor::Table { name, args: Some(ast::TableFunctionArgs { args, .. }), .. }
    | TableFactor::Function { name, args, .. }) = relation
    else {
        return None;
    };
    let [name] = &name.0[..] else { return None };
    Some((Function::called(&name.as_ident()?.value)?, args))
}

fn bind(
    function: Function,
    arguments: &mut [FunctionArg],
) -> Result<Vec<(&'static str, &mut ast::Expr)>> {
    let mut bound = Vec::<(&str, _)>::new();
    let mut has_named = false;
    for (position, argument) in arguments.iter_mut().enumerate() {
        let (name, value) = match argument {
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                (Some(&name.value), arg)
            }
            FunctionArg::Unnamed(arg) if !has_named => (None, arg),
            _ => return Err(function.misuse("an argument without a name follows one with a name")),
        };
        has_named = name.is_some();
        let parameter = match name {
            Some(name) => function
                .parameters()
                .find(|known| known.eq_ignore_ascii_case(name))
                .ok_or(format!("there is no argument {name}")),
            None => {
                function.parameters().nth(position).ok_or("there are too many arguments".into())
            }
        };
        let parameter = parameter.map_err(|fault| function.misuse(fault))?;
        match value {
            _ if bound.iter().any(|(known, _)| *known == parameter) => {
                return Err(function.misuse(format!("{parameter} is given twice")));
            }
            FunctionArgExpr::Expr(value) => bound.push((parameter, value)),
            _ => return Err(function.misuse(format!("{parameter} cannot be *"))),
        }
    }
    match function.required().find(|required| bound.iter().all(|(given, _)| given != required)) {
        Some(missing) => Err(function.misuse(format!("{missing} is missing"))),
        None => Ok(bound),
    }
}

/// DataFusion opens a statement's tables before it plans, and finds only those that are in a FROM clause.
pub(crate) fn expand_table_names(relation: &mut TableFactor) {
    let bound =
        as_call_of_ours(relation).and_then(|(function, arguments)| bind(function, arguments).ok());
    for (parameter, argument) in bound.into_iter().flatten() {
        if let Some(query) =
            query_for(parameter, argument).filter(|_| RELATIONS.contains(&parameter))
        {
            *argument = ast::Expr::Subquery(query);
        }
    }
}

fn columns_read(
    function: Function,
    relation: &str,
    plan: LogicalPlan,
    may_be_weighted: bool,
) -> Result<LogicalPlan> {
    let (least, form) = match (relation, function) {
        ("edges", Function::Bfs | Function::Wcc | Function::Cdlp | Function::Lcc) => {
            (2, "src, dst")
        }
        ("edges", _) => (2, "src, dst [, weight]"),
        (_, Function::KMeans) => (1, "vector"),
        (_, Function::Bm25) => (2, "id, text"),
        ("nodes", Function::TrainGcn) => (3, "id, x, label"),
        ("nodes", _) if function.takes_vectors() => (2, "id, x"),
        ("nodes", _) => (1, "id"),
        _ => (5, "layer, unit, label, weights, bias"),
    };
    let schema = plan.schema();
    let positions = match relation {
        "edges" => edges::columns(function, schema.fields(), may_be_weighted),
        _ => (0..schema.fields().len().min(least)).collect(),
    };
    let names = form.split([' ', ',', '[', ']']).filter(|name| !name.is_empty());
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
        "weight" | "bias" | "layer" | "unit" => field.data_type().is_numeric(),
        _ => !field.data_type().is_nested() && !field.data_type().is_floating(),
    };
    let fields = positions.iter().map(|&at| schema.field(at));
    if fields.len() < least || !names.zip(fields.clone()).all(suits) {
        let given: Vec<_> = fields
            .map(|field| format!("{} {}", field.name(), sql_name(field.data_type())))
            .collect();
        let given = given.join(", ");
        return Err(function.misuse(
            match positions.into_iter().enumerate().all(|(a, b)| a == b) {
                true => {
                    format!("{relation} is read by position as ({form}), but starts with ({given})")
                }
                false => format!("{relation} is read as ({form}), but those columns are ({given})"),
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
                "the ids are of both {} and {}",
                sql_name(&so_far),
                sql_name(&next)
            ))
        })
    })
}

fn result_columns(
    function: Function,
    relations: &[LogicalPlan],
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
    let (id, type_of) = (id_type(function, relations)?, |relation: usize, column: usize| {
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
        Function::Wcc => vec![("id", id.clone()), ("component", id)],
        Function::Cdlp => vec![("id", id.clone()), ("label", id)],
        Function::Lcc => vec![("id", id), ("coefficient", DataType::Float64)],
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
