//! The one walk of a syntax tree that checks its clauses and its size, and spells out what
//! DataFusion would misread.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, Query, Select, TableFactor, VisitorMut};

use super::limits::{Expansion, Repetition};
use super::{clauses, synonyms};
use crate::compat::syntax::{NamedWindows, NestedAliases, balance_set_operations};
use crate::exprs::syntax::visit;

/// Readies a parsed statement for the binder, or refuses it. `expand` may rewrite each item of a FROM.
pub(crate) fn prepare(
    statement: &mut Statement,
    functions: &dyn FunctionRegistry,
    expand: fn(&mut TableFactor),
) -> Result<()> {
    let mut pass = Pass {
        functions,
        expand,
        into: None,
        windows: NamedWindows::default(),
        aliases: NestedAliases::default(),
        expansion: Expansion::default(),
        repetition: Repetition::default(),
    };
    let is_explained = matches!(statement, Statement::Explain(_));
    let explained = match statement {
        Statement::Explain(explain) => &mut *explain.statement,
        other => other,
    };
    match explained {
        Statement::Explain(_) => return plan_err!("EXPLAIN cannot explain an EXPLAIN"),
        Statement::Statement(it)
            if is_explained && matches!(**it, ast::Statement::Execute { .. }) =>
        {
            return plan_err!("EXPLAIN takes the query itself, not an EXECUTE");
        }
        Statement::CopyTo(copy) => clauses::copy(copy)?,
        _ => {}
    }
    visit(explained, &mut pass).break_value().map_or(Ok(()), Err)
}

struct Pass<'a> {
    functions: &'a dyn FunctionRegistry,
    expand: fn(&mut TableFactor),
    /// The one SELECT that may have INTO: the whole statement.
    into: Option<*const Select>,
    windows: NamedWindows,
    aliases: NestedAliases,
    expansion: Expansion,
    repetition: Repetition,
}

type Flow = ControlFlow<DataFusionError>;

fn flow(step: impl FnOnce() -> Result<()>) -> Flow {
    step().map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Pass<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        if let ast::Statement::Query(query) = statement {
            self.into = query.body.as_select().map(std::ptr::from_ref);
        }
        if let ast::Statement::CreateTable(table) = statement {
            table.columns.iter_mut().for_each(synonyms::column);
        }
        flow(|| clauses::statement(statement))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(|| {
            clauses::query(query)?;
            balance_set_operations(query);
            self.windows.enter(query.body.as_select())?;
            self.expansion.enter_query(query)
        })
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        self.windows.leave();
        flow(|| self.expansion.leave_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(|| {
            clauses::select(select, self.into == Some(&raw const *select))?;
            self.expansion.enter_select(select);
            self.windows.enter(Some(select))
        })
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.windows.leave();
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> Flow {
        (self.expand)(relation);
        self.expansion.enter_relation(relation);
        flow(|| clauses::relation(relation))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(|| {
            synonyms::expression(expr, self.functions);
            clauses::expression(expr)?;
            if let Expr::Function(call) = expr {
                clauses::call(call, self.functions)?;
                self.windows.spell_out(call)?;
                self.aliases.enter(call, self.functions);
            }
            self.repetition.enter(expr)
        })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if matches!(expr, Expr::Function(_)) {
            self.aliases.leave();
        }
        self.repetition.leave();
        Flow::Continue(())
    }
}
