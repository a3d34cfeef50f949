//! Views and external tables. Each is stored as the statement that made it, and planned at each use.

use std::sync::Arc;

use core_db::{Name, Snapshot, View};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use super::Scope;
use crate::planner::bind;
use crate::planner::parse::Command;
use crate::planner::subqueries::with_final_types;
use crate::sources::files;
use crate::sql::limits::check_plan;
use crate::sql::{self, Dialect, ListsStayLists, Source, refuse_clauses};
use crate::types::refuse_repeated_columns;

/// Each level takes a stretch of the caller's stack.
const DEEPEST_NESTING: usize = 64;

pub(super) async fn open(
    scope: &Scope,
    name: &Name,
    view: &View,
) -> Result<Arc<dyn TableProvider>> {
    if scope.enclosing_views.contains(name) {
        return plan_err!("the view {name} would be defined by itself");
    }
    if scope.enclosing_views.len() == DEEPEST_NESTING {
        return plan_err!("views are nested more than {DEEPEST_NESTING} deep");
    }
    plan(scope, name, view).await.map_err(|cause| match scope.enclosing_views.is_empty() {
        true => exec_datafusion_err!("in {name}: {}", cause.find_root().message()),
        false => cause,
    })
}

pub(crate) fn is_external_table(view: &View) -> bool {
    let tokens = Tokenizer::new(&Dialect::default(), &view.sql).tokenize_with_location();
    tokens.is_ok_and(|tokens| {
        matches!(sql::parse(tokens, &|_| false), Ok(Statement::CreateExternalTable(_)))
    })
}

async fn plan(outer: &Scope, name: &Name, view: &View) -> Result<Arc<dyn TableProvider>> {
    let source = Source::first_of(&view.sql, Vec::new())?;
    let Command::Sql(mut statement) = source.parse(&outer.context)? else {
        return plan_err!("its definition is not a view's");
    };
    if let Statement::Statement(statement) = &mut statement
        && let ast::Statement::CreateView(view) = &mut **statement
    {
        (view.if_not_exists, view.temporary) = (false, false);
    }
    let mut scope = outer.clone();
    if let Statement::CreateExternalTable(table) = &statement {
        let mut options =
            table.columns.iter().flat_map(|column| &column.options).map(|entry| &entry.option);
        use ast::ColumnOption::{Default, NotNull, Null};
        let has_constraint = !table.constraints.is_empty()
            || options.any(|option| !matches!(option, Null | NotNull | Default(_)));
        refuse_clauses(
            "CREATE EXTERNAL TABLE",
            &[(has_constraint, "a constraint other than NOT NULL")],
        )?;
        // DataFusion looks the table's own name up, but reads no other.
        scope = scope.over(&Snapshot::default());
    }
    scope.enclosing_views.push(name.clone());
    scope.quoted_names = source.quoted_names();
    let mut state = scope.state();
    let options = state.config_mut().options_mut();
    // A definition means the same whatever a later session has set.
    options.sql_parser = bind::parser_defaults();
    options.catalog.default_catalog = view.namespace.parent().last().into();
    options.catalog.default_schema = view.namespace.last().into();

    match bind::plan(&state, statement).await? {
        LogicalPlan::Ddl(DdlStatement::CreateView(command)) => {
            let query = Arc::unwrap_or_clone(command.input);
            check_plan(&query)?;
            let query = ListsStayLists.analyze(query, state.config_options())?;
            let query = with_final_types(query, state.config_options())?;
            if !query.get_parameter_names()?.is_empty() {
                return plan_err!("a view cannot hold parameters");
            }
            refuse_repeated_columns(query.schema().fields())?;
            Ok(Arc::new(ViewTable::new(query, Some(view.sql.clone()))))
        }
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) if !command.temporary => {
            files::open_external(&state, *command).await
        }
        _ => plan_err!("an external table cannot be TEMPORARY"),
    }
}
