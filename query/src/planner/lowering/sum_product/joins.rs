//! A tree of inner joins, in any order and spelling, as a list of tables and a list of conditions.

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan};

use crate::planner::lowering::flat::{Flat, below_steps, is_modest};

/// Tables in different subqueries may share names, so here each column is named by a number.
pub(in crate::planner::lowering) struct Joined<'a> {
    pub tables: Vec<&'a LogicalPlan>,
    pub conditions: Vec<Expr>,
    pub schema: DFSchema,
    /// For each column of `schema`, its table and its name there.
    origins: Vec<(usize, Column)>,
}

pub(in crate::planner::lowering) fn is_inner(join: &Join) -> bool {
    join.join_type == JoinType::Inner
        && (join.on.is_empty() || join.null_equality == NullEquality::NullEqualsNothing)
}

impl<'a> Joined<'a> {
    /// What `join` joins, with the columns of `above`, which stands on it. `None` if those are too long to spell out.
    pub fn new(above: Flat<'a>, join: &'a Join) -> Result<Option<(Self, Flat<'a>)>> {
        let mut joined = Self::empty();
        let Some(top) = joined.add_join(above, join)? else { return Ok(None) };
        Ok(Some((joined.with_schema()?, top)))
    }

    /// A list of one table, with its columns.
    pub fn lone(table: &'a LogicalPlan) -> Result<(Self, Flat<'a>)> {
        let mut joined = Self::empty();
        let top = joined.add_table(table);
        Ok((joined.with_schema()?, top))
    }

    fn empty() -> Self {
        let (tables, conditions, origins) = Default::default();
        Self { tables, conditions, schema: DFSchema::empty(), origins }
    }

    fn with_schema(self) -> Result<Self> {
        let fields = self.tables.iter().flat_map(|table| table.schema().fields()).enumerate();
        let fields = fields.map(|(number, it)| Field::clone(it).with_name(number.to_string()));
        Ok(Self { schema: Schema::new(Vec::from_iter(fields)).try_into()?, ..self })
    }

    fn add(&mut self, plan: &'a LogicalPlan) -> Result<Option<Flat<'a>>> {
        if let LogicalPlan::Join(_) = below_steps(plan) {
            let above = Flat::of(plan)?;
            if let LogicalPlan::Join(join) = above.base
                && is_inner(join)
            {
                return self.add_join(above, join);
            }
        }
        Ok(Some(self.add_table(plan)))
    }

    fn add_table(&mut self, plan: &'a LogicalPlan) -> Flat<'a> {
        let (table, first) = (self.tables.len(), self.origins.len());
        self.tables.push(plan);
        self.origins.extend(plan.schema().columns().into_iter().map(|column| (table, column)));
        let numbered = |number: usize| Expr::Column(Column::from_name(number.to_string()));
        let columns = (first..self.origins.len()).map(numbered).collect();
        Flat { columns, ..Flat::bare(plan) }
    }

    fn add_join(&mut self, above: Flat<'a>, join: &'a Join) -> Result<Option<Flat<'a>>> {
        let (Some(left), Some(right)) = (self.add(&join.left)?, self.add(&join.right)?) else {
            return Ok(None);
        };
        for (a, b) in join.on.iter().cloned() {
            self.conditions.push(left.inline(a)?.eq(right.inline(b)?));
        }
        let both =
            Flat { columns: [left.columns, right.columns].concat(), ..Flat::bare(above.base) };
        for filter in join.filter.iter().cloned().chain(above.filters) {
            self.conditions.extend(split_conjunction_owned(both.inline(filter)?));
        }
        let columns = above.columns.into_iter().map(|column| both.inline(column));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let is_short = columns.iter().all(is_modest);
        Ok(is_short.then(|| Flat { columns, filters: Vec::new(), ..above }))
    }

    fn origin(&self, column: &Column) -> Option<&(usize, Column)> {
        self.origins.get(self.schema.maybe_index_of_column(column)?)
    }

    /// The one table that `expr` reads, or the first table if it reads none.
    pub fn table_of(&self, expr: &Expr) -> Option<usize> {
        let mut tables = expr.column_refs().into_iter().map(|it| Some(self.origin(it)?.0));
        let first = tables.next().unwrap_or(Some(0));
        first.filter(|_| tables.all(|other| other == first))
    }

    /// If `expr` reads at most one table: that table, and `expr` in its names.
    pub fn localise(&self, expr: &Expr) -> Option<(usize, Expr)> {
        let rename = |part: Expr| {
            Ok(match part.try_as_col().and_then(|column| self.origin(column)) {
                Some((_, column)) => Transformed::yes(Expr::Column(column.clone())),
                None => Transformed::no(part),
            })
        };
        Some((self.table_of(expr)?, expr.clone().transform_up(rename).data().ok()?))
    }

    pub fn type_of(&self, expr: &Expr) -> DataType {
        expr.get_type(&self.schema).unwrap_or(DataType::Null)
    }
}
