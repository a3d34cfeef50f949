//! Builds plan nodes from expressions whose columns are resolved already.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, DFSchema, DFSchemaRef, NullEquality, Result, TableReference};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, Extension, Filter, Join, JoinConstraint, JoinType, LogicalPlan,
    LogicalPlanBuilder, Projection, SubqueryAlias, UserDefinedLogicalNode, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

/// The column that `expr` becomes in the output of a node.
pub(crate) fn column_of(expr: &Expr) -> Column {
    let (relation, name) = expr.qualified_name();
    Column::new(relation, name)
}

/// `expr` under the name of `column`.
pub(crate) fn named(expr: Expr, column: &Column) -> Expr {
    match expr.unalias() {
        Expr::Column(own) if own == *column => Expr::Column(own),
        other => other.alias_qualified(column.relation.clone(), &column.name),
    }
}

pub(crate) fn as_exprs<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Expr> {
    columns.into_iter().cloned().map(Expr::Column).collect()
}

/// Whether `schema` has just this column. DataFusion's own test lets a bare name match any table.
pub(crate) fn holds(schema: &DFSchema, column: &Column) -> bool {
    schema
        .iter()
        .any(|(table, field)| *field.name() == column.name && table == column.relation.as_ref())
}

/// Names for `count` columns that are known by their positions.
pub(crate) fn by_position(count: usize) -> Vec<Column> {
    (0..count).map(|position| Column::from_name(position.to_string())).collect()
}

pub(crate) fn one_row() -> Result<LogicalPlan> {
    LogicalPlanBuilder::empty(true).build()
}

pub(crate) trait Build: Sized {
    fn columns(&self) -> Vec<Column>;
    fn project(self, exprs: Vec<Expr>) -> Result<Self>;
    fn filter(self, conditions: impl IntoIterator<Item = Expr>) -> Result<Self>;
    fn aggregate(self, keys: Vec<Expr>, aggregates: Vec<Expr>) -> Result<Self>;
    fn join(self, kind: JoinType, right: Self, on: impl IntoIterator<Item = Expr>) -> Result<Self>;
    fn alias(self, name: &str) -> Result<Self>;
    fn distinct(self) -> Self;

    /// Its schema once types are coerced. Until then a CASE has the type of its first branch.
    fn final_schema(&self, options: &ConfigOptions) -> Result<DFSchemaRef>;

    /// Its own columns, and then `exprs`.
    fn extend(self, exprs: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let own = as_exprs(&self.columns());
        self.project(own.into_iter().chain(exprs).collect())
    }

    /// Just `columns`.
    fn keep(self, columns: &[Column]) -> Result<Self> {
        if self.columns() == columns { Ok(self) } else { self.project(as_exprs(columns)) }
    }

    /// Its first columns, under `names`.
    fn rename(self, names: &[Column]) -> Result<Self> {
        let own = as_exprs(&self.columns());
        self.project(own.into_iter().zip(names).map(|(own, name)| named(own, name)).collect())
    }
}

impl Build for LogicalPlan {
    fn columns(&self) -> Vec<Column> {
        self.schema().columns()
    }

    fn project(self, exprs: Vec<Expr>) -> Result<Self> {
        Projection::try_new(exprs, Arc::new(self)).map(Self::Projection)
    }

    fn filter(self, conditions: impl IntoIterator<Item = Expr>) -> Result<Self> {
        match conjunction(conditions) {
            Some(condition) => Filter::try_new(condition, Arc::new(self)).map(Self::Filter),
            None => Ok(self),
        }
    }

    fn aggregate(self, keys: Vec<Expr>, aggregates: Vec<Expr>) -> Result<Self> {
        Aggregate::try_new(Arc::new(self), keys, aggregates).map(Self::Aggregate)
    }

    fn join(self, kind: JoinType, right: Self, on: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let on = conjunction(on).or((kind != JoinType::Inner).then(|| lit(true)));
        let (left, right) = (Arc::new(self), Arc::new(right));
        let nulls = NullEquality::NullEqualsNothing;
        let join =
            Join::try_new(left, right, Vec::new(), on, kind, JoinConstraint::On, nulls, false)?;
        join.schema.check_names().map(|()| Self::Join(join))
    }

    fn alias(self, name: &str) -> Result<Self> {
        let name = TableReference::bare(name);
        SubqueryAlias::try_new(Arc::new(self), name).map(Self::SubqueryAlias)
    }

    fn distinct(self) -> Self {
        Self::Distinct(Distinct::All(Arc::new(self)))
    }

    fn final_schema(&self, options: &ConfigOptions) -> Result<DFSchemaRef> {
        Ok(TypeCoercion::new().analyze(self.clone(), options)?.schema().clone())
    }
}
pub(crate) fn extension(node: impl UserDefinedLogicalNode + 'static) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}
