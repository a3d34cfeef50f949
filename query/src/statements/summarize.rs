//! SUMMARIZE: a row of statistics for each column, from one pass over the rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, cast, lit, when};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::Outcome;
use crate::functions::StableHash;
use crate::types::convert;
use crate::types::tensor::sql_name;

/// The columns after the name and the type, as in DuckDB.
const STATISTICS: [(&str, DataType); 10] = [
    ("min", DataType::Utf8),
    ("max", DataType::Utf8),
    ("approx_unique", DataType::Int64),
    ("avg", DataType::Float64),
    ("std", DataType::Float64),
    ("q25", DataType::Float64),
    ("q50", DataType::Float64),
    ("q75", DataType::Float64),
    ("count", DataType::Int64),
    ("null_percentage", DataType::Float64),
];

pub(crate) async fn summarize(state: SessionState, plan: LogicalPlan) -> Result<RecordBatch> {
    let schema = plan.schema().clone();
    let (mut aggregates, mut cells) =
        (vec![state.udaf("count")?.call(vec![lit(1)]).alias("rows")], Vec::new());
    for (column, field) in schema.columns().into_iter().zip(schema.fields()) {
        for aggregate in aggregates_of(&state, column.into(), field)? {
            cells.push(aggregate.is_some().then_some(aggregates.len()));
            aggregates.extend(aggregate.map(|it| it.alias(format!("{}", cells.len()))));
        }
    }
    let totals = DataFrame::new(state, plan).aggregate(Vec::new(), aggregates)?;
    let totals = Outcome::of(totals).await?.rows.try_collect::<Vec<_>>().await?;
    let totals = totals.into_iter().find(|batch| batch.num_rows() > 0);
    let totals = totals.ok_or_else(|| internal_datafusion_err!("an aggregate gave no row"))?;

    let texts = |text: fn(&Field) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(schema.fields().iter().map(|it| text(it))))
    };
    let mut columns = vec![
        ("column_name", texts(|it| it.name().clone())),
        ("column_type", texts(|it| sql_name(it.data_type()))),
    ];
    let number =
        |at: usize| ScalarValue::try_from_array(totals.column(at), 0)?.cast_to(&DataType::Float64);
    for (offset, (name, data_type)) in STATISTICS.iter().enumerate() {
        let value = |cell: &Option<usize>| match (*name, *cell) {
            ("count", _) => Ok(totals.column(0).clone()),
            ("null_percentage", Some(present)) => {
                let (rows, present) =
                    (f64::try_from(number(0)?)?, f64::try_from(number(present)?)?);
                ScalarValue::from(
                    (rows > 0.0).then(|| ((rows - present) / rows * 1e4).round() / 100.0),
                )
                .to_array()
            }
            (_, Some(at)) => convert(totals.column(at), data_type),
            (_, None) => ScalarValue::try_from(data_type)?.to_array(),
        };
        let values = cells.iter().skip(offset).step_by(STATISTICS.len()).map(value);
        let values = values.collect::<Result<Vec<_>>>()?;
        columns.push((name, concat(&Vec::from_iter(values.iter().map(|it| &**it)))?));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// What each of the [`STATISTICS`] needs, where it applies to `column`.
fn aggregates_of(state: &SessionState, column: Expr, field: &Field) -> Result<Vec<Option<Expr>>> {
    let (is_scalar, is_number) = (!field.data_type().is_nested(), field.data_type().is_numeric());
    let has_text = is_scalar && !field.data_type().is_binary();
    let hash = ScalarUDF::from(StableHash::new()).call(vec![column.clone()]);
    let hash = when(column.clone().is_not_null(), hash).end()?;
    let number = cast(column.clone(), DataType::Float64);
    let quantile =
        |share: f64| (is_number, "approx_percentile_cont", vec![number.clone(), lit(share)]);
    let calls = [
        (has_text, "min", vec![column.clone()]),
        (has_text, "max", vec![column.clone()]),
        (is_scalar, "approx_distinct", vec![hash]),
        (is_number, "avg", vec![number.clone()]),
        (is_number, "stddev", vec![number.clone()]),
        quantile(0.25),
        quantile(0.5),
        quantile(0.75),
        (false, "count", Vec::new()),
        (true, "count", vec![column]),
    ];
    let call = |(applies, name, arguments): (bool, &str, Vec<Expr>)| {
        applies.then(|| Ok(state.udaf(name)?.call(arguments))).transpose()
    };
    calls.into_iter().map(call).collect()
}
