//! The expressions of DEFAULT and CHECK, which the catalog keeps as text.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr, Ident, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::parser::Parser;

use crate::exprs::syntax::normalized;
use crate::sql::Dialect;

/// Text that parses back to `expr`. `clause` is the word that it stands after.
pub(super) fn text_of(clause: &str, mut expr: ast::Expr) -> Result<String> {
    let refusal = visit_expressions_mut(&mut expr, |part| {
        match part {
            // The printer takes two quotes in a row for one that is escaped already.
            ast::Expr::Value(literal) => {
                if let ast::Value::SingleQuotedString(text) = &literal.value
                    && (text.contains("''") || text.contains("\\'"))
                {
                    literal.value = ast::Value::EscapedStringLiteral(text.clone());
                }
            }
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                return ControlFlow::Break("a query");
            }
            ast::Expr::Function(call) if call.name.to_string().starts_with("\"$") => {
                return ControlFlow::Break("a parameter");
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    let text = expr.to_string();
    match refusal.break_value() {
        Some(part) => plan_err!("a {clause} cannot hold {part}"),
        None if parse(&text).is_ok_and(|parsed| parsed == expr) => Ok(text),
        None => plan_err!("{clause} {text} cannot be stored in this spelling"),
    }
}

pub(super) fn parse(text: &str) -> Result<ast::Expr> {
    Ok(Parser::new(&Dialect::default()).try_with_sql(text)?.parse_expr()?)
}

/// Lets `change` rewrite the parts of each name in `expr` that may be a column's. It leaves at least one.
pub(super) fn for_each_name(expr: &mut Expr, change: impl FnMut(&mut Vec<Ident>)) {
    let _ =
        VisitMut::visit(expr, &mut ColumnNames { change, done: Vec::new(), lambdas: Vec::new() });
}

struct ColumnNames<F> {
    change: F,
    /// The parts of longer names, and the fields of structs.
    done: Vec<*const Expr>,
    /// The parameters of each lambda around the visitor.
    lambdas: Vec<Vec<Ident>>,
}

impl<F: FnMut(&mut Vec<Ident>)> ColumnNames<F> {
    fn changed(&mut self, mut parts: Vec<Ident>) -> Vec<Ident> {
        if !self.lambdas.iter().flatten().any(|it| normalized(it) == normalized(&parts[0])) {
            (self.change)(&mut parts);
        }
        parts
    }
}

impl<F: FnMut(&mut Vec<Ident>)> VisitorMut for ColumnNames<F> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.done.contains(&std::ptr::from_ref(expr)) {
            return ControlFlow::Continue(());
        }
        match expr {
            Expr::Lambda(it) => {
                self.lambdas.push(it.params.iter().map(|it| it.name.clone()).collect())
            }
            Expr::Identifier(name) => *name = self.changed(vec![name.clone()]).remove(0),
            Expr::CompoundIdentifier(parts) => {
                *expr = match &self.changed(parts.clone())[..] {
                    [only] => Expr::Identifier(only.clone()),
                    parts => Expr::CompoundIdentifier(parts.to_vec()),
                }
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                if let Expr::Identifier(first) = &mut **root {
                    let name = |it: &AccessExpr| match it {
                        AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
                        _ => None,
                    };
                    let parts = Vec::from_iter(
                        [first.clone()].into_iter().chain(access_chain.iter().map_while(name)),
                    );
                    let (dots, mut parts) = (parts.len() - 1, self.changed(parts));
                    *first = parts.remove(0);
                    access_chain.splice(
                        ..dots,
                        parts.into_iter().map(|it| AccessExpr::Dot(Expr::Identifier(it))),
                    );
                    self.done.push(&raw const **root);
                }
                for step in access_chain {
                    if let AccessExpr::Dot(field) = step {
                        self.done.push(field);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.lambdas.pop_if(|_| matches!(expr, Expr::Lambda(_)));
        ControlFlow::Continue(())
    }
}
