//! Moves the formulas of a node into a program below it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::formula::{is_checked, is_formula, is_tensor, map_leaves};
use super::node::{Delivery, Tensor};
use super::operation::{matrix_beside_vector, role};
use super::pull_up::through_formulas;
use super::push_down::{column_named, has_join, with_column};
use super::{Lowered, Lowering, Wish, Wishes};
use crate::exprs::any_part;
use crate::exprs::build::{Build, extension, named};
use crate::operators::tensor::{Role, Source};
use crate::planner::lowering::inspect::is_ordered;
use crate::planner::lowering::search::is_shortlist;
use crate::planner::subqueries::sole::hands_on;

/// An output of a program.
#[derive(Clone)]
pub(super) struct Wanted {
    pub expr: Expr,
    pub name: Column,
    wish: Wish,
}

impl Wanted {
    pub fn column(name: Column, wish: Wish) -> Self {
        Self { expr: Expr::Column(name.clone()), name, wish }
    }
}

/// The formulas that have been taken out of some expressions over `input`, and the columns that stand for them.
pub(super) struct Formulas<'a> {
    input: &'a LogicalPlan,
    found: Vec<(Expr, Column)>,
}

impl<'a> Formulas<'a> {
    pub fn over(input: &'a LogicalPlan) -> Self {
        Self { input, found: Vec::new() }
    }

    pub fn extract(&mut self, lowering: &mut Lowering, expr: Expr) -> Result<Expr> {
        // On a few rows, readying a program repays itself only where they meet a matrix.
        let is_matrix = |part: &Expr| role(part, self.input.schema()) == Some(Role::Matrix);
        if is_ordered(self.input) || (is_shortlist(self.input) && !any_part(&expr, is_matrix)) {
            return Ok(expr);
        }
        replace_formulas(expr, self.input.schema(), &mut |formula| {
            let known =
                self.found.iter().position(|(known, _)| *known == formula).unwrap_or_else(|| {
                    self.found.push((formula, lowering.new_column()));
                    self.found.len() - 1
                });
            Expr::Column(self.found[known].1.clone())
        })
    }
}

pub(super) fn has_formula(expr: &Expr, columns: &DFSchema) -> bool {
    let mut found = false;
    let note = &mut |formula| {
        found = true;
        formula
    };
    replace_formulas(expr.clone(), columns, note).is_ok() && found
}

/// Replaces each largest formula that `expr` evaluates on all its rows. Another may fail on a row that is kept from it.
fn replace_formulas(
    expr: Expr,
    columns: &DFSchema,
    replace: &mut dyn FnMut(Expr) -> Expr,
) -> Result<Expr> {
    if is_formula(&expr, columns) {
        return Ok(replace(expr));
    }
    let mut unguarded = match &expr {
        Expr::AggregateFunction(call) if call.params.filter.is_some() => 0,
        Expr::WindowFunction(call) if call.params.filter.is_some() => 0,
        Expr::HigherOrderFunction(_) | Expr::GroupingSet(_) => 0,
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => 1,
        other if other.short_circuits() => 1,
        _ => usize::MAX,
    };
    let part = |part: Expr| match unguarded.checked_sub(1) {
        Some(rest) => {
            unguarded = rest;
            replace_formulas(part, columns, replace).map(Transformed::yes)
        }
        None => Ok(Transformed::no(part)),
    };
    expr.map_children(part).data()
}

impl Lowering {
    /// The input of `formulas`, with the columns that stand for them. `wishes` are for both kinds of column.
    pub(super) fn with_formulas(
        &mut self,
        formulas: Formulas<'_>,
        wishes: Wishes,
    ) -> Result<Lowered> {
        let Formulas { input, found } = formulas;
        if found.is_empty() {
            return self.lower(input, &wishes);
        }
        let passed = wishes
            .within(input)
            .in_order(input)
            .into_iter()
            .map(|(name, wish)| Wanted::column(name, wish));
        let computed = found.into_iter().map(|(expr, name)| {
            let wish = wishes.0.get(&name).copied().unwrap_or(Wish::Values);
            Wanted { expr, name, wish }
        });
        self.map(input, passed.chain(computed).collect())
    }

    /// A program for `outputs`, which are over `input`.
    pub(super) fn map(&mut self, input: &LogicalPlan, mut outputs: Vec<Wanted>) -> Result<Lowered> {
        let exprs = outputs.iter_mut().map(|output| &mut output.expr).collect();
        let input = through_formulas(self, input, exprs)?;
        let original = &self.with_subquery_values(input, &mut outputs)?;
        let mut simplified = outputs.clone();
        let input = &self.with_matrices_below_joins(original.clone(), &mut simplified)?;
        let (mut formulas, mut wishes, columns) =
            (Formulas::over(input), Wishes::default(), input.schema());
        for Wanted { expr, wish, .. } in &mut simplified {
            let own =
                if is_formula(expr, columns) { Wish::Stored } else { Wish::Stored.max(*wish) };
            let mut leaf = |leaf: &Expr, role: Role| match leaf {
                Expr::Column(column) if role != Role::Scalar && is_tensor(leaf, columns) => {
                    wishes.add(column, own);
                    Ok(leaf.clone())
                }
                _ if !leaf.any_column_refs() => Ok(leaf.clone()),
                _ => formulas.extract(self, leaf.clone()).inspect(|leaf| wishes.read(leaf)),
            };
            *expr = if is_formula(expr, columns) {
                map_leaves(expr, columns, &mut leaf)
            } else {
                leaf(expr, Role::Vector)
            }?;
        }
        let lowered = self.with_formulas(formulas, wishes)?;
        let lowered = self.node(lowered, input, simplified)?;
        self.with_fallback(lowered, original, outputs)
    }

    /// `input` with a column for each vector that `outputs` take from a subquery. That column can hold references.
    fn with_subquery_values(
        &mut self,
        input: LogicalPlan,
        outputs: &mut [Wanted],
    ) -> Result<LogicalPlan> {
        let mut added = Vec::new();
        for Wanted { expr, .. } in outputs {
            *expr = map_leaves(expr, input.schema(), &mut |leaf, role| {
                if role == Role::Scalar || hands_on(leaf).is_none() {
                    return Ok(leaf.clone());
                }
                let name = self.new_column();
                added.push(named(leaf.clone(), &name));
                Ok(name.into())
            })?;
        }
        if added.is_empty() { Ok(input) } else { input.extend(added) }
    }

    /// `input`, which computes before its joins the matrices that `outputs` apply to vectors. Rows then share them.
    fn with_matrices_below_joins(
        &mut self,
        mut input: LogicalPlan,
        outputs: &mut [Wanted],
    ) -> Result<LogicalPlan> {
        let (columns, mut pushed) = (input.schema().clone(), HashMap::new());
        let is_joined = has_join(&input);
        let mut push = |mut part: Expr| {
            let side = matrix_beside_vector(&part, &columns);
            let (Some(side), Expr::ScalarFunction(call)) = (side, &mut part) else {
                return Ok(Transformed::no(part));
            };
            let matrix = &mut call.args[side];
            if matrix.try_as_col().is_none()
                && matrix.any_column_refs()
                && !pushed.contains_key(matrix)
            {
                let name = self.new_column().name;
                if let Some(wider) = with_column(&input, matrix, &name)? {
                    pushed.insert(matrix.clone(), column_named(&wider, &name)?);
                    input = wider;
                }
            }
            if let Some(column) = pushed.get(matrix) {
                *matrix = column.clone().into();
            }
            Ok(Transformed::yes(part))
        };
        for Wanted { expr, .. } in
            outputs.iter_mut().filter(|it| is_joined && is_formula(&it.expr, &columns))
        {
            *expr = std::mem::take(expr).transform_down(&mut push).data()?;
        }
        Ok(input)
    }

    /// The node that gives `outputs` from `input`, which `original` was lowered to.
    pub(super) fn node(
        &mut self,
        input: Lowered,
        original: &LogicalPlan,
        outputs: Vec<Wanted>,
    ) -> Result<Lowered> {
        let mut node = self.bare_node(input, original)?;
        let delivery = |Wanted { expr, wish, .. }: &Wanted| {
            let is_formula = is_formula(expr, &node.columns);
            let mut is_all_stored = true;
            for column in expr.column_refs().into_iter().map(|it| Expr::Column(it.clone())) {
                is_all_stored &=
                    !is_tensor(&column, &node.columns) || node.source_of(&column).is_some();
            }
            match wish {
                Wish::Values => Delivery::Values,
                _ if node.source_of(expr).is_some() => Delivery::References,
                Wish::Stored if !is_all_stored => Delivery::Values,
                _ if expr.try_as_col().is_some()
                    || (is_formula && !is_checked(expr, &node.columns)) =>
                {
                    Delivery::Deferred
                }
                _ => Delivery::Values,
            }
        };
        let (outputs, names) =
            outputs.iter().map(|it| ((it.expr.clone(), delivery(it)), it.name.clone())).unzip();
        node.outputs = outputs;
        finish(node, names)
    }

    /// A node over `input` that has no outputs yet.
    pub(super) fn bare_node(&mut self, input: Lowered, original: &LogicalPlan) -> Result<Tensor> {
        let (mut fields, mut sources) = (Vec::new(), Vec::new());
        for (table, field) in input.plan.schema().iter() {
            let source = input.sources.get(&(table, field).into());
            let own = original.schema().qualified_field_with_name(table, field.name());
            fields.push((table.cloned(), if source.is_some() { own?.1 } else { field }.clone()));
            sources.push(source.cloned());
        }
        Ok(Tensor {
            id: self.next_id(),
            input: Arc::new(input.plan),
            sources,
            columns: Arc::new(DFSchema::new_with_metadata(fields, HashMap::new())?),
            keys: None,
            frame: None,
            outputs: Vec::new(),
            schema: Arc::new(DFSchema::empty()),
            plain: None,
        })
    }
}

/// Gives the outputs of `node` their `names`.
pub(super) fn finish(mut node: Tensor, names: Vec<Column>) -> Result<Lowered> {
    let (mut fields, mut sources) = (Vec::new(), HashMap::new());
    for (output, ((expr, delivery), name)) in node.outputs.iter().zip(names).enumerate() {
        let field = Arc::unwrap_or_clone(expr.to_field(&node.columns)?.1).with_name(&name.name);
        let source = match delivery {
            Delivery::Values => None,
            Delivery::References => node.source_of(expr).cloned(),
            Delivery::Deferred => Some(Source::Deferred {
                id: node.id,
                output,
                is_computed: expr.try_as_col().is_none(),
            }),
        };
        let field = if source.is_some() {
            field.with_data_type(DataType::UInt64).with_nullable(true)
        } else {
            field
        };
        fields.push((name.relation.clone(), Arc::new(field)));
        sources.extend(source.map(|source| (name, source)));
    }
    node.schema =
        Arc::new(DFSchema::new_with_metadata(fields, node.input.schema().metadata().clone())?);
    Ok(Lowered { plan: extension(node), sources })
}
