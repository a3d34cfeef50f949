//! Turns a query's syntax into a logical plan, with the schemas of its tables in hand.
//!
//! DataFusion still plans tables and the operators and calls of an expression. All that depends on
//! scope is done here: names, wildcards, USING, grouping, subqueries and CTEs. DataFusion knows an
//! expression only by how it prints, and so confuses `sum(x)` with `sum(CAST(x AS INT))`.

mod constants;
mod ctes;
mod expressions;
mod grouping;
mod items;
mod joins;
mod nearest;
mod ordering;
mod pipes;
mod queries;
mod scope;
mod select;
mod subqueries;
mod tables;
mod unnest;
mod windows;

use std::borrow::Cow;
use std::mem::replace;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::{ConfigOptions, SqlParserOptions};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{self, TableFactor};

use self::ctes::Cte;
use self::scope::Scope;
pub(crate) use self::subqueries::values_of_row;
use crate::exprs::syntax;

/// The alias under which a statement's query is handed to the binder.
const WHOLE_QUERY: &str = "the query to bind";

/// How SQL is read unless a SET says otherwise.
pub(crate) fn parser_defaults() -> SqlParserOptions {
    SqlParserOptions {
        default_null_ordering: "nulls_last".into(),
        enable_subquery_sort_elimination: false,
        ..Default::default()
    }
}

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    context.register_relation_planner(Arc::new(WholeQuery))
}

/// Plans `statement`, and binds the query in it.
pub(crate) async fn plan(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    let is_query =
        matches!(&statement, Statement::Statement(it) if matches!(**it, ast::Statement::Query(_)));
    if let Some(query) = query_of(&mut statement) {
        let subquery = replace(query, syntax::select([], Vec::new(), None)?);
        let alias = Some(syntax::table_alias(WHOLE_QUERY));
        let relation = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        if let ast::SetExpr::Select(select) = query.body.as_mut() {
            select.projection = vec![ast::SelectItem::Wildcard(Default::default())];
            select.from = vec![ast::TableWithJoins { relation, joins: Vec::new() }];
        }
    }
    // To DataFusion the query is now a subquery, whose ORDER BY must stay.
    let mut state = Cow::Borrowed(state);
    if state.config_options().sql_parser.enable_subquery_sort_elimination {
        state.to_mut().config_mut().options_mut().sql_parser.enable_subquery_sort_elimination =
            false;
    }
    Ok(match Box::pin(state.statement_to_plan(statement)).await? {
        LogicalPlan::Projection(all) if is_query => Arc::unwrap_or_clone(all.input),
        other => other,
    })
}

fn query_of(statement: &mut Statement) -> Option<&mut Box<ast::Query>> {
    fn inner(statement: &mut ast::Statement) -> Option<&mut Box<ast::Query>> {
        match statement {
            ast::Statement::Query(query) => Some(query),
            ast::Statement::CreateTable(table) => table.query.as_mut(),
            ast::Statement::CreateView(view) => Some(&mut view.query),
            ast::Statement::Explain { statement, .. } => inner(statement),
            // DataFusion gives VALUES the types and defaults of an external table's columns.
            ast::Statement::Insert(insert) => insert
                .source
                .as_mut()
                .filter(|query| !matches!(*query.body, ast::SetExpr::Values(_))),
            _ => None,
        }
    }
    match statement {
        Statement::Statement(statement) => inner(statement),
        Statement::Explain(explain) => query_of(&mut explain.statement),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            Some(query)
        }
        _ => None,
    }
}

#[derive(Debug)]
struct WholeQuery;

impl RelationPlanner for WholeQuery {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::Derived { subquery, alias: Some(alias), sample: None, .. }
                if alias.name.value == WHOLE_QUERY =>
            {
                let mut binder = Binder {
                    context,
                    scopes: Vec::new(),
                    ctes: Vec::new(),
                    row_values: Vec::new(),
                    names: 0,
                };
                let planned = PlannedRelation::new(binder.query(*subquery)?, None);
                Ok(RelationPlanning::Planned(Box::new(planned)))
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

struct Binder<'a> {
    context: &'a mut dyn RelationPlannerContext,
    /// The innermost is last. An expression's own columns are those of the last.
    scopes: Vec<Scope>,
    ctes: Vec<Cte>,
    /// The columns of the latest `SET (a, b) = (SELECT …)`.
    row_values: Vec<Expr>,
    /// How many names have been made up.
    names: usize,
}

impl Binder<'_> {
    fn options(&self) -> &ConfigOptions {
        self.context.context_provider().options()
    }

    fn name(&self, identifier: &ast::Ident) -> String {
        self.context.normalize_ident(identifier.clone())
    }

    fn fresh(&mut self, role: &str) -> String {
        self.names += 1;
        format!("__{role}_{}", self.names)
    }
}

pub(crate) async fn plan_syntax(
    state: &SessionState,
    statement: ast::Statement,
) -> Result<LogicalPlan> {
    plan(state, Statement::Statement(Box::new(statement))).await
}
