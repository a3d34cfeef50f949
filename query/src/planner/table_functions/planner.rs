//! From a call in a FROM clause to a node with typed columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};

use super::TableFunction;
use super::columns::{columns_read, result_columns};
use super::gradient::{Gradient, column_query};
use super::relations::{as_lateral_subquery, as_query};
use crate::compat::optimizer::NO_LIMIT;
use crate::exprs::build::extension;
use crate::functions::table_functions::{Function, RELATIONS};
use crate::planner::subqueries::with_final_types;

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
                            "{parameter} must be a constant or a parameter; text goes in single quotes, \
                             and an argument is named with =>: {}",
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
    let is_in_graph =
        |(rank, _): &&(usize, _)| matches!(RELATIONS[*rank], "edges" | "nodes" | "relation");
    let graph_inputs = relations.iter().filter(is_in_graph).count();
    let relations = relations
        .into_iter()
        .map(|(rank, plan)| columns_read(function, RELATIONS[rank], plan, may_be_weighted))
        .collect::<Result<Vec<_>>>()?;
    let fields = result_columns(function, &relations, graph_inputs)?
        .into_iter()
        .map(|(name, data_type)| Field::new(name, data_type, true));
    let schema = Arc::new(DFSchema::from_unqualified_fields(fields.collect(), Default::default())?);
    Ok(extension(TableFunction { function, relations, graph_inputs, scalars, schema }))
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
        name_by_equals_sign(argument);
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
    let is_given = |parameter: &&str| bound.iter().any(|(given, _)| given == parameter);
    let mut required = Vec::from_iter(function.required());
    if let Some([single, listed]) = function.alternatives() {
        if let Some((one, many)) =
            single.iter().find(|it| is_given(it)).zip(listed.iter().find(|it| is_given(it)))
        {
            return Err(function.misuse(format!("give {one} or {many}, not both")));
        }
        required.extend(if listed.iter().any(is_given) { listed } else { single });
    }
    match required.into_iter().find(|required| !is_given(required)) {
        Some(missing) => Err(function.misuse(format!("{missing} is missing"))),
        None => Ok(bound),
    }
}

/// `name = value`, as DuckDB writes `name => value`.
pub(crate) fn name_by_equals_sign(argument: &mut FunctionArg) {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp {
        left,
        op: ast::BinaryOperator::Eq,
        right,
    })) = argument
        && let ast::Expr::Identifier(name) = &**left
    {
        let (name, arg) = (name.clone(), FunctionArgExpr::Expr(ast::Expr::clone(right)));
        *argument =
            FunctionArg::Named { name, arg, operator: ast::FunctionArgOperator::RightArrow };
    }
}

/// DataFusion opens a statement's tables before it plans, and finds only those that are in a FROM clause.
pub(crate) fn expand_table_names(relation: &mut TableFactor) {
    if as_call_of_ours(relation).is_some()
        && let Some(subquery) = as_lateral_subquery(relation)
    {
        *relation = subquery;
    }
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
