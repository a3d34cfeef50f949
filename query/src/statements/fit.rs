//! Fits rows to a table's columns, or refuses them.

use std::sync::Arc;

use core_db::{Column, least_bytes, row_bytes};
use datafusion::arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::SessionState;
use datafusion::physical_plan::PhysicalExpr;

use super::defaults;
use crate::types::{check_room, convert, quoted};

/// How batches with some of a table's columns become batches with all of them.
pub(super) struct Fit {
    pub schema: SchemaRef,
    columns: Vec<(Column, Origin)>,
    /// The table's column for each given one.
    targets: Vec<usize>,
}

enum Origin {
    Given(usize),
    Default(Arc<dyn PhysicalExpr>),
    Null,
}

impl Fit {
    pub async fn new(
        state: &SessionState,
        columns: &[Column],
        targets: Vec<usize>,
    ) -> Result<Arc<Self>> {
        let mut origins = Vec::new();
        for (position, column) in columns.iter().enumerate() {
            origins.push(match targets.iter().position(|&target| target == position) {
                Some(given) => Origin::Given(given),
                None => defaults::plan(state, column).await?.map_or(Origin::Null, Origin::Default),
            });
        }
        let fields: Fields = columns.iter().map(|column| column.field.clone()).collect();
        let columns = columns.iter().cloned().zip(origins).collect();
        Ok(Arc::new(Self { schema: Arc::new(Schema::new(fields)), columns, targets }))
    }

    /// For batches that have all of `columns`, in order.
    pub async fn of_all(state: &SessionState, columns: &[Column]) -> Result<Arc<Self>> {
        Self::new(state, columns, (0..columns.len()).collect()).await
    }

    /// The columns that a batch must have, in its order.
    pub fn given(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.targets.iter().map(|&position| &self.columns[position].0)
    }

    /// Whether it numbers its rows, which must then come in their order.
    pub fn counts(&self) -> bool {
        self.columns
            .iter()
            .any(|(it, origin)| it.identity.is_some() && matches!(origin, Origin::Default(_)))
    }

    /// Rows for a fit that is given no column.
    pub fn default_rows(&self, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        self.apply(&RecordBatch::try_new_with_options(
            Schema::empty().into(),
            Vec::new(),
            &options,
        )?)
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let width = least_bytes(&DataType::Struct(self.schema.fields().clone()));
        check_room(
            "writing the table",
            rows.saturating_mul(width).saturating_sub(row_bytes(batch)),
        )?;
        let fit = |(column, origin): &(Column, Origin)| {
            let values = match origin {
                Origin::Given(position) => batch.column(*position).clone(),
                Origin::Default(value) => value.evaluate(batch)?.into_array(rows)?,
                Origin::Null => new_null_array(column.field.data_type(), rows),
            };
            fit_values(&values, column).map_err(|cause| {
                exec_datafusion_err!("column {:?}: {}", column.field.name(), cause.message())
            })
        };
        let columns = self.columns.iter().map(fit).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn fit_values(values: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let values = convert(values, column.field.data_type())?;
    if !column.field.is_nullable() && values.logical_null_count() > 0 {
        return exec_err!("it is NOT NULL, but was given a NULL");
    }
    if let Some(most) = column.most_characters {
        let texts = cast(&values, &DataType::Utf8View)?;
        let is_too_long = |text: &&str| text.chars().count() as u64 > most;
        if let Some(text) = texts.as_string_view().iter().flatten().find(is_too_long) {
            return exec_err!("{} is longer than {most} characters", quoted(text));
        }
    }
    Ok(values)
}
