//! The outer side of a dependent join, and the bindings that it gives the subquery.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, JoinType, LogicalPlan, Operator, binary_expr, try_cast,
};

use super::numbered::Numbered;
use super::{Unnester, bound_table, outer_columns};
use crate::exprs::build::{Build, as_exprs, holds, named};
use crate::exprs::{any_expression, any_node, any_part, is_volatile};

/// It is numbered only if the subquery reads it.
pub(super) struct Outer {
    plan: LogicalPlan,
    /// With the name for its rows' numbers.
    numbered: Option<(Numbered, Column)>,
}

impl Outer {
    pub fn new(plan: LogicalPlan) -> Self {
        Self { plan, numbered: None }
    }

    pub fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// `expr` of the subquery, as the outer query would compute it.
    pub fn bind(&self, expr: Expr) -> Result<Expr> {
        let replace = |part| match part {
            Expr::OuterReferenceColumn(_, column) if holds(self.plan.schema(), &column) => {
                Ok(Transformed::yes(Expr::Column(column)))
            }
            other => Ok(Transformed::no(other)),
        };
        expr.transform_up(replace).data()
    }

    pub fn finish(
        self,
        join: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        match self.numbered {
            Some((rows, row)) => join(rows.read(&row)?).and_then(|body| rows.around(body)),
            None => join(self.plan),
        }
    }
}

/// The rows of a subquery for many bindings. Rows for a binding that does not occur mean nothing.
pub(super) struct Bound {
    pub plan: LogicalPlan,
    /// The columns that say which binding a row is for.
    pub keys: Vec<Column>,
    /// The values of the outer columns, while they are at hand.
    pub values: Option<Vec<Column>>,
}

impl Bound {
    /// The columns that it has beyond the subquery's own.
    pub fn carried(&self) -> Vec<Column> {
        let values = self.values.iter().flatten().filter(|value| !self.keys.contains(value));
        self.keys.iter().chain(values).cloned().collect()
    }

    pub fn map(self, change: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { plan: change(self.plan)?, ..self })
    }
}

pub(super) struct Domain<'a, 'b> {
    pub unnester: &'a mut Unnester<'b>,
    outer: &'a mut Outer,
    /// The outer columns that the subquery refers to.
    columns: Vec<Column>,
    types: Vec<DataType>,
    /// Each outer row is a binding of its own, known by its number. Vectors are slow keys, 0 and -0
    /// are one key but two values, and `random()` must be drawn for each row.
    is_by_row: bool,
    /// Whether the subquery may be computed for bindings that do not occur.
    may_overshoot: bool,
    /// The spools and recursive CTEs whose rows depend on the binding, and what reads them now.
    pub widened: Vec<(String, Bound)>,
}

impl<'a, 'b> Domain<'a, 'b> {
    pub fn new(
        unnester: &'a mut Unnester<'b>,
        outer: &'a mut Outer,
        subquery: &LogicalPlan,
    ) -> Result<Self> {
        let mut columns = outer_columns(subquery);
        columns.retain(|column| holds(outer.plan.schema(), column));
        let mut types = Vec::new();
        if !columns.is_empty() {
            let schema = outer.plan.clone().keep(&columns)?.final_schema(unnester.options)?;
            types.extend(schema.fields().iter().map(|field| field.data_type().clone()));
        }
        let is_by_row = !columns.is_empty()
            && (types.iter().any(|it| it.is_nested() || it.is_floating() || it.is_null())
                || is_volatile(subquery));
        let mut domain = Self {
            unnester,
            outer,
            columns,
            types,
            is_by_row,
            may_overshoot: false,
            widened: Vec::new(),
        };
        domain.may_overshoot = !is_by_row && !any_node(subquery, |node| domain.may_fail(node));
        Ok(domain)
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Whether `node` could fail or run on, on the rows of a binding that nobody asked about.
    fn may_fail(&self, node: &LogicalPlan) -> bool {
        let is_above_filter = || node.inputs().into_iter().any(|input| self.occurs_in(input));
        matches!(node, LogicalPlan::RecursiveQuery(_)) && self.occurs_in(node)
            || node.expressions().iter().any(may_fail) && is_above_filter()
    }

    fn is_outer_column(&self, part: &Expr) -> bool {
        matches!(part, Expr::OuterReferenceColumn(_, column) if self.columns.contains(column))
    }

    pub fn binds(&self, expr: &Expr) -> bool {
        any_part(expr, |part| self.is_outer_column(part))
    }

    pub fn binds_node(&self, node: &LogicalPlan) -> bool {
        any_expression(node, |part| self.is_outer_column(part))
    }

    /// Whether the rows of `plan` depend on the binding.
    pub fn occurs_in(&self, plan: &LogicalPlan) -> bool {
        any_node(plan, |node| match node {
            LogicalPlan::TableScan(scan) => {
                self.widened.iter().any(|(name, _)| bound_table(scan) == Some(name))
            }
            other => self.binds_node(other),
        })
    }

    /// `expr`, with `values` for the outer columns.
    pub fn bind(&self, expr: Expr, values: &[Column]) -> Result<Expr> {
        let replace = |part: Expr| {
            let Expr::OuterReferenceColumn(_, column) = &part else {
                return Ok(Transformed::no(part));
            };
            let position = self.columns.iter().position(|own| own == column);
            Ok(position
                .map_or(Transformed::no(part), |at| Transformed::yes(values[at].clone().into())))
        };
        expr.transform_up(replace).data()
    }

    pub fn fresh_keys(&mut self) -> Vec<Column> {
        let count = if self.is_by_row { 1 } else { self.columns.len() };
        (0..count).map(|_| self.unnester.fresh("binding")).collect()
    }

    /// `plan`, which has no more of the binding than `keys`.
    pub fn keyed(&self, plan: LogicalPlan, keys: Vec<Column>) -> Bound {
        Bound { plan, values: (!self.is_by_row).then(|| keys.clone()), keys }
    }

    /// A row for each binding.
    pub fn read(&mut self) -> Result<Bound> {
        let (numbered, row) = match self.outer.numbered.take() {
            Some(made) => made,
            None => (
                Numbered::new(&self.outer.plan, self.unnester.options)?,
                self.unnester.fresh(ROW_ROLE),
            ),
        };
        let rows = numbered.read(&row)?;
        self.outer.numbered = Some((numbered, row.clone()));
        let keys = self.fresh_keys();
        if !self.is_by_row {
            let plan = rows.keep(&self.columns)?.rename(&keys)?.distinct();
            return Ok(self.keyed(plan, keys));
        }
        let values: Vec<_> = self.columns.iter().map(|_| self.unnester.fresh("outer")).collect();
        let plan = rows
            .keep(&[&[row], &self.columns[..]].concat())?
            .rename(&[&keys[..], &values].concat())?;
        Ok(Bound { plan, keys, values: Some(values) })
    }

    /// `rows` with the values of the outer columns, which are fetched again if they were dropped.
    pub fn with_values(&mut self, rows: Bound) -> Result<(Bound, Vec<Column>)> {
        if let Some(values) = rows.values.clone() {
            return Ok((rows, values));
        }
        let bindings = self.read()?;
        let (same, values) =
            (self.same(&bindings.keys, &rows.keys), bindings.values.unwrap_or_default());
        let columns = [rows.plan.columns(), values.clone()].concat();
        let plan = bindings.plan.join(JoinType::Inner, rows.plan, same)?.keep(&columns)?;
        Ok((Bound { plan, keys: rows.keys, values: Some(values.clone()) }, values))
    }

    /// The conditions under which two rows are for one binding.
    pub fn same(&self, a: &[Column], b: &[Column]) -> Vec<Expr> {
        let operator = if self.is_by_row { Operator::Eq } else { Operator::IsNotDistinctFrom };
        as_exprs(a).into_iter().zip(as_exprs(b)).map(|(a, b)| binary_expr(a, operator, b)).collect()
    }

    /// The conditions under which a row with `keys` is for an outer row.
    pub fn matches(&self, keys: &[Column]) -> Vec<Expr> {
        match &self.outer.numbered {
            Some((_, row)) if self.is_by_row => self.same(std::slice::from_ref(row), keys),
            Some(_) => self.same(&self.columns, keys),
            // All keys came from equalities, so none is NULL.
            None => as_exprs(&self.columns)
                .into_iter()
                .zip(as_exprs(keys))
                .map(|(a, b)| a.eq(b))
                .collect(),
        }
    }

    /// If `condition` equates each outer column with a value of `input`, those values serve as the
    /// bindings, and the outer query need not be read.
    pub fn substitute(&mut self, input: &LogicalPlan, condition: &Expr) -> Result<Option<Bound>> {
        if !self.may_overshoot || self.occurs_in(input) {
            return Ok(None);
        }
        let (mut conditions, mut partners) = (split_conjunction(condition), Vec::new());
        for column in &self.columns {
            let partner = conditions
                .iter()
                .enumerate()
                .find_map(|(at, it)| Some((at, self.partner(it, column)?)));
            let Some((position, partner)) = partner else { return Ok(None) };
            conditions.remove(position);
            partners.push(partner.clone());
        }
        let (bound, plain): (Vec<_>, Vec<_>) =
            conditions.into_iter().cloned().partition(|it| self.binds(it));
        if bound.iter().any(may_fail) {
            return Ok(None);
        }
        let keys = self.fresh_keys();
        let name_all = |exprs: Vec<Expr>| {
            exprs.into_iter().zip(&keys).map(|(it, key)| named(it, key)).collect::<Vec<_>>()
        };
        let found = input
            .clone()
            .project(name_all(partners.clone()))?
            .final_schema(self.unnester.options)?;
        for ((partner, field), wanted) in partners.iter_mut().zip(found.fields()).zip(&self.types) {
            match field.data_type() {
                own if own == wanted => {}
                // What does not fit the outer column's type cannot equal it.
                own if own.is_integer() && wanted.is_integer()
                    || own.is_string() && wanted.is_string() =>
                {
                    *partner = try_cast(partner.clone(), wanted.clone())
                }
                _ => return Ok(None),
            }
        }
        let bound = bound.into_iter().map(|it| self.bind(it, &keys)).collect::<Result<Vec<_>>>()?;
        let present = as_exprs(&keys).into_iter().map(Expr::is_not_null);
        let plan = input
            .clone()
            .filter(plain)?
            .extend(name_all(partners))?
            .filter(present.chain(bound))?;
        Ok(Some(self.keyed(plan, keys)))
    }

    /// The `x` of a `condition` that reads `x = column`.
    fn partner<'e>(&self, condition: &'e Expr, column: &Column) -> Option<&'e Expr> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
            return None;
        };
        [(left, right), (right, left)].into_iter().find_map(|(outer, own)| {
            let is_it = matches!(&**outer, Expr::OuterReferenceColumn(_, it) if it == column);
            (is_it && !self.binds(own)).then_some(&**own)
        })
    }
}

/// Whether `expr` has a part that some values make fail, such as a division.
pub(super) fn may_fail(expr: &Expr) -> bool {
    let is_partial = |part: &Expr| match part {
        Expr::BinaryExpr(it) => it.op.is_numerical_operators(),
        Expr::Cast(_) | Expr::Negative(_) | Expr::ScalarFunction(_) => true,
        _ => false,
    };
    any_part(expr, |part| is_partial(part) && (part.any_column_refs() || part.contains_outer()))
}

/// What the numbers of outer rows are named after.
const ROW_ROLE: &str = "row";

/// Whether a subquery's results are joined back to the outer rows by this column, which counts them.
pub(in crate::planner) fn is_row_number(name: &str) -> bool {
    name.strip_prefix("__").is_some_and(|it| it.starts_with(ROW_ROLE))
}
