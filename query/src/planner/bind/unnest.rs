//! `unnest`, in a select list and in FROM.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullHandling, Result, UnnestOptions, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::core::expr_fn::greatest;
use datafusion::functions_nested::expr_fn::{array_length, gen_series};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, TableAlias, TableFactor,
};

use super::Binder;
use super::items::Item;
use super::scope::{Name, Relation};
use crate::exprs::build::{Build, as_exprs, column_of, named};
use crate::exprs::{any_part, syntax};

/// An item of FROM that gives the elements of lists, side by side.
pub(super) struct Lists {
    lists: Vec<ast::Expr>,
    alias: Option<TableAlias>,
    /// What a lone column is called, if the alias gives it no name.
    column: Option<String>,
    is_numbered: bool,
}

impl Binder<'_> {
    pub(super) fn as_lists(&self, table: &TableFactor) -> Result<Option<Lists>> {
        let (name, arguments, alias, is_numbered) = match table {
            TableFactor::UNNEST { with_offset: true, .. } => {
                return plan_err!("WITH OFFSET is not supported; write WITH ORDINALITY");
            }
            TableFactor::UNNEST { alias, array_exprs, with_ordinality, .. } => {
                let (lists, alias) = (array_exprs.clone(), alias.clone());
                let column = alias.as_ref().map(|alias| self.name(&alias.name));
                return Ok(Some(Lists { lists, alias, column, is_numbered: *with_ordinality }));
            }
            TableFactor::Table {
                name,
                args: Some(args),
                alias,
                with_ordinality,
                sample: None,
                ..
            } => (name, &args.args, alias, *with_ordinality),
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (name, args, alias, *with_ordinality)
            }
            _ => return Ok(None),
        };
        let value = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
            _ => None,
        };
        let varies = |value: &ast::Expr| {
            use ast::Expr::{CompoundIdentifier, Identifier, Subquery};
            let stop = ast::visit_expressions(value, |part| match part {
                Identifier(_) | CompoundIdentifier(_) | Subquery(_) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            });
            stop.is_break()
        };
        let name = name.to_string().to_lowercase();
        if !["unnest", "range", "generate_series"].contains(&&*name) {
            return Ok(None);
        }
        let Some(values) = arguments.iter().map(value).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let alias = alias.clone();
        if name == "unnest" {
            let column = alias.as_ref().map(|alias| self.name(&alias.name));
            return Ok(Some(Lists { lists: values, alias, column, is_numbered }));
        }
        // The table functions take only constants. The list functions of their names take any value.
        Ok(values.iter().any(varies).then(|| Lists {
            lists: vec![syntax::call(name, values)],
            alias,
            column: Some("value".into()),
            is_numbered,
        }))
    }

    /// Each row of `source`, once for each element of its `lists`.
    pub(super) fn beside_each_row(&mut self, source: Relation, lists: Lists) -> Result<Relation> {
        let Lists { lists, alias, column, is_numbered } = lists;
        let source = self.with_tables(source)?;
        let calls = lists.into_iter().map(|list| syntax::call("unnest".into(), [list]));
        let calls: Vec<_> =
            self.within([source.scope()], |binder| calls.map(|call| binder.expr(call)).collect())?;
        let mut items = Vec::new();
        for call in &calls {
            items.extend(fields_or_itself(Item::of(call.clone()), source.plan.schema())?);
        }
        if let ([only], Some(name)) = (&mut items[..], column) {
            only.name.name = name;
        }
        if is_numbered {
            let length = |call: &Expr| match call {
                Expr::Unnest(call) => cast(array_length(*call.expr.clone()), DataType::Int64),
                _ => lit(1_i64),
            };
            let positions =
                gen_series(lit(1_i64), greatest(calls.iter().map(length).collect()), lit(1_i64));
            let expr = Expr::Unnest(expr::Unnest::new(positions));
            items.push(Item { expr, name: Column::from_name("ordinality") });
        }
        let given = alias.iter().flat_map(|alias| &alias.columns);
        if items.is_empty() || given.clone().count() > items.len() {
            return plan_err!(
                "unnest gives {} column(s) here, and cannot take more names",
                items.len()
            );
        }
        given.zip(&mut items).for_each(|(given, item)| item.name.name = self.name(&given.name));

        let table =
            alias.map(|alias| datafusion::common::TableReference::bare(self.name(&alias.name)));
        let (mut names, mut exprs) = (source.names, as_exprs(&source.plan.columns()));
        let plan = self.unnest(source.plan, items.iter_mut().map(|item| &mut item.expr))?;
        for Item { expr, name } in items {
            let column = Column::new(Some(self.fresh("table")), name.name);
            exprs.push(named(expr, &column));
            names.push(Name { table: table.clone(), column, needs_table: false });
        }
        Ok(Relation { plan: plan.project(exprs)?, names, is_lateral: source.is_lateral })
    }

    /// Puts a column for each `unnest` in `exprs`. Calls at one depth go side by side.
    pub(super) fn unnest<'e>(
        &mut self,
        mut plan: LogicalPlan,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Result<LogicalPlan> {
        let is_unnest = |expr: &Expr| matches!(expr, Expr::Unnest(_));
        let mut exprs: Vec<_> = exprs.into_iter().collect();
        while exprs.iter().any(|expr| any_part(expr, is_unnest)) {
            let mut calls: Vec<(expr::Unnest, Column)> = Vec::new();
            let mut replace = |part| match part {
                Expr::Unnest(call) if !any_part(&call.expr, is_unnest) => {
                    let known =
                        calls.iter().position(|(other, _)| *other == call).unwrap_or_else(|| {
                            calls.push((call, Column::from_name(self.fresh("element"))));
                            calls.len() - 1
                        });
                    Ok(Transformed::new(
                        Expr::Column(calls[known].1.clone()),
                        true,
                        TreeNodeRecursion::Jump,
                    ))
                }
                other => Ok(Transformed::no(other)),
            };
            for expr in &mut exprs {
                **expr = std::mem::take(*expr).transform_down(&mut replace)?.data;
            }
            let keeps_empty = calls[0].0.outer;
            for (call, _) in &calls {
                if call.outer != keeps_empty {
                    return plan_err!("unnest and unnest_outer cannot stand in one select list");
                }
                if let DataType::Struct(_) = call.expr.get_type(plan.schema())? {
                    return plan_err!("unnest of a struct must be a whole item of the select list");
                }
            }
            let nulls =
                if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
            let lists: Vec<_> =
                calls.into_iter().map(|(call, name)| named(*call.expr, &name)).collect();
            let columns = lists.iter().map(column_of).collect();
            let options = UnnestOptions::new().with_null_handling(nulls);
            plan = unnest_with_options(plan.extend(lists)?, columns, options)?;
        }
        Ok(plan)
    }
}

/// `unnest` of a struct gives a column for each field.
pub(super) fn fields_or_itself(item: Item, schema: &DFSchema) -> Result<Vec<Item>> {
    if let Expr::Unnest(call) = &item.expr
        && let DataType::Struct(fields) = call.expr.get_type(schema)?
    {
        let field = |name: &String| Item {
            expr: call.expr.clone().field(name.as_str()),
            name: Column::from_name(format!("{}.{name}", call.expr.schema_name())),
        };
        return Ok(fields.iter().map(|it| field(it.name())).collect());
    }
    Ok(vec![item])
}
