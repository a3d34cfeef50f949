//! Relations in which some columns hold references.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::term::{Blame, Term};
use crate::exprs::build::{Build, by_position};

/// What a column has to do with the tape.
#[derive(Clone)]
pub(super) enum Origin<'t> {
    /// It holds the numbers of this term's rows.
    Reference(Term<'t>),
    /// It holds values, which depend on a parameter in a way that has no derivative.
    Opaque(Blame),
}

/// A column that has none holds plain values.
pub(super) type Origins<'t> = HashMap<Column, Origin<'t>>;

/// A relation that has been computed.
#[derive(Clone)]
pub(super) struct Rows<'t> {
    /// With the types that references stand for.
    pub schema: DFSchemaRef,
    pub columns: Vec<(ArrayRef, Option<Origin<'t>>)>,
    pub count: usize,
}

/// Joins and filters are put off, so that DataFusion runs them together.
pub(super) enum Relation<'t> {
    Computed(Rows<'t>),
    Planned(LogicalPlan, Origins<'t>),
}

/// References to each of this many rows, in order.
pub(super) fn row_numbers(count: usize) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(0..count as u64))
}

/// `count` rows of `columns`, which are named by their positions.
pub(super) fn batch_of(columns: Vec<ArrayRef>, count: usize) -> Result<RecordBatch> {
    let fields = by_position(columns.len()).into_iter().zip(&columns);
    let fields = Vec::from_iter(
        fields.map(|(name, values)| Field::new(name.name, values.data_type().clone(), true)),
    );
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// A plan that reads `count` rows of `columns`, under `names`.
pub(super) fn table_of(
    columns: Vec<ArrayRef>,
    count: usize,
    names: &[Column],
) -> Result<LogicalPlan> {
    let batch = batch_of(columns, count)?;
    let table = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?);
    LogicalPlanBuilder::scan("rows", provider_as_source(table), None)?.build()?.rename(names)
}

impl<'t> Rows<'t> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn column(&self, name: &Column) -> Option<&(ArrayRef, Option<Origin<'t>>)> {
        self.columns.get(self.schema.maybe_index_of_column(name)?)
    }
}

impl<'t> Relation<'t> {
    pub fn into_plan(self) -> Result<(LogicalPlan, Origins<'t>)> {
        let Rows { schema, columns, count } = match self {
            Self::Planned(plan, origins) => return Ok((plan, origins)),
            Self::Computed(rows) => rows,
        };
        let (names, (values, origins)): (_, (_, Vec<_>)) =
            (schema.columns(), columns.into_iter().unzip());
        let plan = table_of(values, count, &names)?;
        Ok((
            plan,
            names
                .into_iter()
                .zip(origins)
                .filter_map(|(name, origin)| Some((name, origin?)))
                .collect(),
        ))
    }

    pub fn refers(&self, name: &Column) -> bool {
        let origin = match self {
            Self::Computed(rows) => rows.column(name).and_then(|(_, origin)| origin.as_ref()),
            Self::Planned(plan, origins) => origin_in(plan, origins, name),
        };
        matches!(origin, Some(Origin::Reference(_)))
    }
}

/// The origin of the column of `plan` that `name` stands for, with or without its table.
pub(super) fn origin_in<'o, 't>(
    plan: &LogicalPlan,
    origins: &'o Origins<'t>,
    name: &Column,
) -> Option<&'o Origin<'t>> {
    origins.get(&plan.schema().qualified_field_from_column(name).ok()?.into())
}
