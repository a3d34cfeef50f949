//! Binds the names and subqueries of an expression, and leaves the rest to DataFusion.
//!
//! Each bound part is shown to DataFusion as a column of a made-up schema, and put back afterwards.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::DataType::{Dec, Decimal, Numeric};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, VisitMut, VisitorMut};

use super::Binder;
use super::constants::fill_in_literals;
use crate::compat::values::{keep_digits, repair_bound, spell_any};
use crate::exprs::build::holds;
use crate::exprs::{any_part, parameter_number, placeholder, syntax};
use crate::planner::subqueries::has_subquery;
use crate::planner::tensor_operators::expose_operands;
use crate::runtime::Execution;

impl Binder<'_> {
    pub(super) fn expr(&mut self, mut syntax: ast::Expr) -> Result<Expr> {
        let (parts, fields, lambda_parameters) = Default::default();
        let mut walk = Walk { binder: self, parts, fields, lambda_parameters, aggregates: 0 };
        if let ControlFlow::Break(cause) = syntax.visit(&mut walk) {
            return Err(cause);
        }
        let Walk { parts, fields, .. } = walk;
        let schema = DFSchema::from_unqualified_fields(fields.into(), HashMap::new())?;
        let expr = repair_bound(self.context.sql_to_expr(syntax, &schema)?, &schema)?;
        if parts.is_empty() {
            return Ok(expr);
        }
        let put_back = |expr| match &expr {
            Expr::Column(column) => {
                Ok(parts.get(&column.name).cloned().map_or(Transformed::no(expr), Transformed::yes))
            }
            Expr::AggregateFunction(_) => self.lift(expr),
            _ => Ok(Transformed::no(expr)),
        };
        expr.transform_up(put_back).data()
    }

    /// An expression for `clause`, which works on single rows.
    pub(super) fn row_expr(&mut self, syntax: ast::Expr, clause: &str) -> Result<Expr> {
        let lifted = self.scope()?.lifted.len();
        let expr = self.expr(syntax)?;
        if has_aggregate(&expr) || self.scope()?.lifted.len() > lifted {
            return plan_err!(
                "an aggregate cannot stand in {clause}; to filter on one, use HAVING"
            );
        }
        refuse_windows(&expr, clause)?;
        if any_part(&expr, |part| matches!(part, Expr::Unnest(_))) {
            return plan_err!("unnest cannot stand in {clause}; put it in FROM");
        }
        Ok(expr)
    }

    /// An aggregate of outer columns alone belongs to the nearest query that has one of them.
    fn lift(&mut self, call: Expr) -> Result<Transformed<Expr>> {
        let outer = find_out_reference_exprs(&call);
        if outer.is_empty() || call.any_column_refs() || has_subquery(&call) {
            return Ok(Transformed::no(call));
        }
        let name = self.fresh("aggregate");
        let is_in = |schema: &DFSchema, expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(_, column) if holds(schema, column));
        let mut scopes = self.scopes.iter_mut().rev().skip(1);
        let Some(owner) = scopes.find(|scope| outer.iter().any(|it| is_in(&scope.schema, it)))
        else {
            return plan_err!("aggregates cannot be nested");
        };
        let call = call.transform_up(|part| match part {
            Expr::OuterReferenceColumn(_, column) if holds(&owner.schema, &column) => {
                Ok(Transformed::yes(Expr::Column(column)))
            }
            other => Ok(Transformed::no(other)),
        });
        let call = call?.data.alias(&name);
        let (_, field) = call.to_field(&owner.schema)?;
        owner.lifted.push(call);
        Ok(Transformed::yes(Expr::OuterReferenceColumn(field, Column::from_name(name))))
    }
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    any_part(expr, |part| matches!(part, Expr::AggregateFunction(_)))
}

pub(super) fn has_window(expr: &Expr) -> bool {
    any_part(expr, |part| matches!(part, Expr::WindowFunction(_)))
}

pub(super) fn refuse_windows(expr: &Expr, clause: &str) -> Result<()> {
    match has_window(expr) {
        true => {
            plan_err!("a window function cannot stand in {clause}; to filter on one, use QUALIFY")
        }
        false => Ok(()),
    }
}

struct Walk<'a, 'b> {
    binder: &'a mut Binder<'b>,
    /// What each made-up column stands for.
    parts: HashMap<String, Expr>,
    fields: Vec<FieldRef>,
    lambda_parameters: Vec<String>,
    /// How many aggregate and window calls enclose this part.
    aggregates: usize,
}

impl Walk<'_, '_> {
    fn enter(&mut self, syntax: &mut ast::Expr) -> Result<()> {
        spell_any(syntax);
        let execution = Execution::of(self.binder.options());
        fill_in_literals(syntax, &execution)?;
        expose_operands(syntax);
        let identifiers = match syntax {
            _ if super::subqueries::is_bound_here(syntax) => {
                self.refuse_lambda_parameters(syntax)?;
                let bound = self.binder.subquery_or_row(replace(syntax, syntax::null()))?;
                return self.stand_in(bound).map(|column| *syntax = column);
            }
            ast::Expr::Cast { expr, data_type: Decimal(_) | Numeric(_) | Dec(_), .. } => {
                keep_digits(expr);
                return Ok(());
            }
            ast::Expr::Value(ast::ValueWithSpan {
                value: ast::Value::Placeholder(name), ..
            }) => {
                let given = |number: usize| Some((number, execution.arguments.get(number - 1)?));
                if let Some((number, it)) = parameter_number(name).and_then(given) {
                    *syntax =
                        self.stand_in(placeholder(number, it.value.data_type(), it.is_typed))?;
                }
                return Ok(());
            }
            ast::Expr::Identifier(name) => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(parts) => parts,
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                self.split_access(root, access_chain);
                return Ok(());
            }
            ast::Expr::Lambda(lambda) => {
                let names = lambda.params.iter().map(|it| self.binder.name(&it.name));
                self.lambda_parameters.extend(names);
                return Ok(());
            }
            ast::Expr::Function(call) => {
                self.aggregates += usize::from(self.is_aggregate(call));
                // Its name is then what DataFusion complains of, whatever its arguments were.
                if let ast::FunctionArguments::List(list) = &mut call.args
                    && !self.is_function(&call.name)
                {
                    list.args.clear();
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        let is_variable =
            |name: &ast::Ident| name.quote_style.is_none() && name.value.starts_with('@');
        if !identifiers.first().is_none_or(is_variable)
            && !self.lambda_parameters.contains(&self.binder.name(&identifiers[0]))
        {
            let names = self.binder.spelled(identifiers, self.aggregates > 0);
            let bound = self.binder.resolve(&names, self.aggregates > 0)?;
            *syntax = self.stand_in(bound)?;
        }
        Ok(())
    }

    /// A subquery becomes a join, outside the lambda, where the name would mean a column.
    fn refuse_lambda_parameters(&self, syntax: &ast::Expr) -> Result<()> {
        if self.lambda_parameters.is_empty() {
            return Ok(());
        }
        let used = ast::visit_expressions(syntax, |part| match part {
            ast::Expr::Identifier(it) if self.lambda_parameters.contains(&self.binder.name(it)) => {
                ControlFlow::Break(it.value.clone())
            }
            _ => ControlFlow::Continue(()),
        });
        used.break_value().map_or(Ok(()), |name| {
            plan_err!(
                "a subquery or a row cannot use the lambda's parameter {name}; unnest the list"
            )
        })
    }

    fn is_aggregate(&self, call: &ast::Function) -> bool {
        let name = call.name.0.last().and_then(|part| part.as_ident());
        let functions = self.binder.context.context_provider();
        call.over.is_some()
            || name
                .is_some_and(|name| functions.get_aggregate_meta(&self.binder.name(name)).is_some())
    }

    fn is_function(&self, name: &ast::ObjectName) -> bool {
        let Some(name) = name.0.last().and_then(|part| part.as_ident()) else { return true };
        let (name, known) = (self.binder.name(name), self.binder.context.context_provider());
        known.get_function_meta(&name).is_some()
            || known.get_aggregate_meta(&name).is_some()
            || known.get_window_meta(&name).is_some()
            || known.get_higher_order_meta(&name).is_some()
            || matches!(&*name, "unnest" | "unnest_outer" | "make_map")
    }

    /// In `t.s[1].x`, `t.s` is a name to resolve, and `x` is not.
    fn split_access(&self, root: &mut ast::Expr, chain: &mut Vec<AccessExpr>) {
        if let ast::Expr::Identifier(first) = root {
            *root = ast::Expr::CompoundIdentifier(vec![first.clone()]);
        }
        for access in take(chain) {
            match (access, &mut *root) {
                (
                    AccessExpr::Dot(ast::Expr::Identifier(part)),
                    ast::Expr::CompoundIdentifier(parts),
                ) if chain.is_empty() => parts.push(part),
                (AccessExpr::Dot(ast::Expr::Identifier(field)), _) => {
                    let field = ast::Value::SingleQuotedString(self.binder.name(&field));
                    chain.push(AccessExpr::Dot(ast::Expr::value(field)));
                }
                (other, _) => chain.push(other),
            }
        }
        if let ast::Expr::CompoundIdentifier(parts) = root
            && let [only] = &parts[..]
        {
            *root = ast::Expr::Identifier(only.clone());
        }
    }

    /// A column for `part`, named after it because errors and some results show the name.
    fn stand_in(&mut self, part: Expr) -> Result<ast::Expr> {
        let mut name = part.schema_name().to_string();
        if self.parts.get(&name).is_some_and(|other| *other != part) {
            name += &self.binder.fresh("part");
        }
        if !self.parts.contains_key(&name) {
            let (_, field) = part.to_field(&self.binder.scope()?.schema)?;
            self.fields.push(field.as_ref().clone().with_name(&name).into());
            self.parts.insert(name.clone(), part);
        }
        Ok(ast::Expr::Identifier(syntax::quoted(name)))
    }
}

impl VisitorMut for Walk<'_, '_> {
    type Break = datafusion::common::DataFusionError;

    fn pre_visit_expr(&mut self, syntax: &mut ast::Expr) -> ControlFlow<Self::Break> {
        self.enter(syntax).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_expr(&mut self, syntax: &mut ast::Expr) -> ControlFlow<Self::Break> {
        match syntax {
            ast::Expr::Function(call) => self.aggregates -= usize::from(self.is_aggregate(call)),
            ast::Expr::Lambda(lambda) => {
                self.lambda_parameters.truncate(self.lambda_parameters.len() - lambda.params.len())
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// Every subquery that can be bound has been, before the walk reaches it.
    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Self::Break> {
        ControlFlow::Break(datafusion::common::plan_datafusion_err!(
            "a subquery needs parentheses of its own here; for a list, write (SELECT array_agg(…) FROM …)"
        ))
    }
}
