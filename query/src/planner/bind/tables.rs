//! The tables, subqueries and functions of a FROM clause.

use std::ops::ControlFlow;

use datafusion::common::{Column, DFSchema, Result, TableReference, plan_err};
use datafusion::logical_expr::planner::{
    ContextProvider, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, TableAlias, TableFactor};

use super::Binder;
use super::scope::{Relation, Scope};
use super::unnest::Lists;
use crate::exprs::build::{Build, as_exprs, holds, one_row};
use crate::planner::parameters::fill_in;
use crate::planner::table_functions::name_by_equals_sign;
use crate::runtime::Execution;
use crate::sources::files::READERS;

impl Binder<'_> {
    /// `before` are the items that a LATERAL may refer to.
    pub(super) fn table(&mut self, table: TableFactor, before: &[&Relation]) -> Result<Relation> {
        let lists = self.as_lists(&table)?;
        let is_lateral =
            lists.is_some() || matches!(table, TableFactor::Derived { lateral: true, .. });
        let visible = before.iter().filter(|_| is_lateral).map(|relation| relation.scope());
        let mut relation =
            self.within(visible, |binder| binder.table_alone(table, lists, before))?;
        relation.is_lateral |= is_lateral;

        // The plan knows an outer column only by its name, which no column on the way may have.
        let is_captured = |name: &super::scope::Name| {
            (name.table.is_none() || self.ctes.iter().any(|cte| cte.is_correlated))
                && self.scopes.iter().any(|scope| holds(&scope.schema, &name.column))
        };
        match relation.names.iter().any(is_captured) {
            true => self.set_apart(relation, |_| true),
            false => Ok(relation),
        }
    }

    fn table_alone(
        &mut self,
        mut table: TableFactor,
        lists: Option<Lists>,
        before: &[&Relation],
    ) -> Result<Relation> {
        if let Some(lists) = lists {
            return self.beside_each_row(Relation::of(one_row()?), lists);
        }
        for planner in self.context.context_provider().get_relation_planners().to_vec() {
            match planner.plan_relation(table, self)? {
                RelationPlanning::Planned(it) => {
                    return self.aliased(Relation::of(it.plan), it.alias);
                }
                RelationPlanning::Original(original) => table = *original,
            }
        }
        let cte = match &table {
            TableFactor::Table { name, args: None, .. } => self.cte(name),
            _ => None,
        };
        match (table, cte) {
            (TableFactor::Table { alias, .. }, Some(plan)) => {
                self.aliased(Relation::of(plan), alias)
            }
            (TableFactor::Derived { subquery, alias, .. }, _) => {
                let plan = self.query(*subquery)?;
                self.aliased(Relation::unnamed(plan), alias)
            }
            (TableFactor::NestedJoin { table_with_joins, alias }, _) => {
                let joined = self.joined(*table_with_joins, before)?;
                self.aliased(joined, alias)
            }
            (
                TableFactor::Table {
                    name,
                    alias,
                    args: Some(ast::TableFunctionArgs { args, .. }),
                    ..
                }
                | TableFactor::Function { name, alias, args, .. },
                _,
            ) if has_parameters(&args) || reads_files(&name) => {
                let plan = self.table_function(&name, args)?;
                self.aliased(Relation::unnamed(plan), alias)
            }
            (mut other, _) => {
                let (alias, is_call) = match &mut other {
                    TableFactor::Table { alias, args, .. } => (alias.take(), args.is_some()),
                    _ => (None, false),
                };
                let plan = self.context.plan(other)?;
                self.aliased(
                    if is_call { Relation::unnamed(plan) } else { Relation::of(plan) },
                    alias,
                )
            }
        }
    }

    /// DataFusion would leave the parameters of a table function open, which needs their values to know its columns,
    /// and would drop the names of options.
    fn table_function(
        &mut self,
        name: &ast::ObjectName,
        arguments: Vec<ast::FunctionArg>,
    ) -> Result<LogicalPlan> {
        let execution = Execution::of(self.options());
        let mut values = Vec::new();
        for argument in arguments {
            let (option, syntax) = option_in(argument, name)?;
            if reads_files(name) && option.is_none() != values.is_empty() {
                return plan_err!(
                    "{name} takes a path or a list of paths, and then options by name"
                );
            }
            values.extend(option.map(|it| lit(it.value.to_lowercase())));
            let value = self.sql_to_expr(syntax, &DFSchema::empty())?;
            values.push(fill_in(value, &execution, &|_| true)?.data);
        }
        let name = self.context.object_name_to_table_reference(name.clone())?.to_string();
        let source = self.context_provider().get_table_function_source(&name, values)?;
        LogicalPlanBuilder::scan(TableReference::bare(format!("{name}()")), source, None)?.build()
    }

    /// `relation` under `alias`, which may rename its first columns.
    pub(super) fn aliased(
        &self,
        relation: Relation,
        alias: Option<TableAlias>,
    ) -> Result<Relation> {
        let Some(alias) = alias else { return Ok(relation) };
        let shown = relation.names.into_iter().filter(|name| !name.needs_table);
        let plan = relation.plan.keep(&shown.map(|name| name.column).collect::<Vec<_>>())?;
        let plan = self.with_column_names(plan, &alias)?.alias(&self.name(&alias.name))?;
        Ok(Relation { is_lateral: relation.is_lateral, ..Relation::of(plan) })
    }

    pub(super) fn with_column_names(
        &self,
        plan: LogicalPlan,
        alias: &TableAlias,
    ) -> Result<LogicalPlan> {
        if alias.columns.is_empty() {
            return Ok(plan);
        }
        let own = plan.columns();
        if alias.columns.len() > own.len() {
            let (table, given, width) = (&alias.name, alias.columns.len(), own.len());
            return plan_err!(
                "{table} has {width} column(s), but {given} names are given for them"
            );
        }
        let given = alias.columns.iter().map(|column| Column::from_name(self.name(&column.name)));
        let names = given.chain(own[alias.columns.len()..].iter().cloned()).collect();
        super::items::project(plan, as_exprs(&own), names)
    }
}

fn reads_files(function: &ast::ObjectName) -> bool {
    READERS.iter().any(|reader| function.to_string().eq_ignore_ascii_case(reader.0))
}

/// The value of an `argument`, and its name if it is an option of a reader of files.
fn option_in(
    mut argument: ast::FunctionArg,
    function: &ast::ObjectName,
) -> Result<(Option<ast::Ident>, ast::Expr)> {
    use ast::FunctionArg::{Named, Unnamed};
    use ast::FunctionArgExpr::Expr as Value;
    name_by_equals_sign(&mut argument);
    match argument {
        Named { name, arg: Value(value), .. } if reads_files(function) => Ok((Some(name), value)),
        Unnamed(Value(value)) => Ok((None, value)),
        other => plan_err!("{function} takes its arguments by position, and not as {other}"),
    }
}

fn has_parameters(arguments: &Vec<ast::FunctionArg>) -> bool {
    let stop_at_parameter = |part: &ast::Expr| match part {
        ast::Expr::Value(it) if matches!(it.value, ast::Value::Placeholder(_)) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    ast::visit_expressions(arguments, stop_at_parameter).is_break()
}

/// Other planners of relations see the binder's CTEs and scopes through this.
impl RelationPlannerContext for Binder<'_> {
    fn context_provider(&self) -> &dyn ContextProvider {
        self.context.context_provider()
    }

    fn plan(&mut self, table: TableFactor) -> Result<LogicalPlan> {
        Ok(self.table(table, &[])?.plan)
    }

    fn sql_to_expr(&mut self, syntax: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let schema = std::sync::Arc::new(schema.clone());
        let empty = datafusion::logical_expr::EmptyRelation { produce_one_row: false, schema };
        let scope: Scope = Relation::of(LogicalPlan::EmptyRelation(empty)).scope();
        self.within([scope], |binder| binder.expr(syntax))
    }

    fn sql_expr_to_logical_expr(&mut self, syntax: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.sql_to_expr(syntax, schema)
    }

    fn normalize_ident(&self, identifier: ast::Ident) -> String {
        self.context.normalize_ident(identifier)
    }

    fn object_name_to_table_reference(&self, name: ast::ObjectName) -> Result<TableReference> {
        self.context.object_name_to_table_reference(name)
    }
}
