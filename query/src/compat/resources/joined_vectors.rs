//! A hash join mishandles fixed-size lists. It gathers them with Arrow's `take`, which wraps past 2³²
//! elements. And an outer join gives all its unmatched rows as one batch that nobody reserved, where
//! each NULL takes as much room as a vector. Lists with offsets have neither fault.
//!
//! <https://github.com/apache/arrow-rs/issues/11059>
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/joins/hash_join/stream.rs>

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use core_db::least_bytes;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, Result};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;
use crate::exprs::CheckedCast;

/// A narrower vector is not worth its offset.
const LEAST_BYTES: usize = 32;

pub(super) fn repair(operator: Plan) -> Result<Transformed<Plan>> {
    let Some(join) = operator.downcast_ref::<HashJoinExec>() else {
        return Ok(Transformed::no(operator));
    };
    let left = with_offsets(join.left(), join.on().iter().map(|(key, _)| key))?;
    let right = with_offsets(join.right(), join.on().iter().map(|(_, key)| key))?;
    if Arc::ptr_eq(&left, join.left()) && Arc::ptr_eq(&right, join.right()) {
        return Ok(Transformed::no(operator));
    }
    let filter = join.filter().map(|filter| over(filter, &left.schema(), &right.schema()));
    let joined = (join.builder().with_filter(filter.transpose()?))
        .with_new_children(vec![left, right])?
        .build_exec()?;
    Ok(Transformed::yes(converted(joined, operator.schema().fields())?))
}

/// `input`, with offsets in all its vectors but those that `keys` read.
fn with_offsets<'a>(input: &Plan, keys: impl Iterator<Item = &'a PhysicalExprRef>) -> Result<Plan> {
    let keys: HashSet<_> = keys.flat_map(collect_columns).map(|column| column.index()).collect();
    let field = |(index, field): (usize, &FieldRef)| match field.data_type() {
        vector @ DataType::FixedSizeList(item, _)
            if least_bytes(vector) >= LEAST_BYTES && !keys.contains(&index) =>
        {
            retyped(field, DataType::LargeList(item.clone()))
        }
        _ => field.clone(),
    };
    let fields: Vec<_> = input.schema().fields().iter().enumerate().map(field).collect();
    converted(input.clone(), &fields)
}

fn converted(input: Plan, fields: &[FieldRef]) -> Result<Plan> {
    let given = input.schema();
    if given.fields()[..] == *fields {
        return Ok(input);
    }
    let columns = fields.iter().enumerate().map(|(index, field)| {
        (column_as(&Column::new(field.name(), index), &given, field), field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns, input)?))
}

/// `filter` for inputs with other types, which it turns back to those that it knows.
fn over(filter: &JoinFilter, left: &Schema, right: &Schema) -> Result<JoinFilter> {
    let known = filter.schema().fields();
    let field = |(field, source): (&FieldRef, &ColumnIndex)| {
        let side = if source.side == JoinSide::Left { left } else { right };
        retyped(field, side.field(source.index).data_type().clone())
    };
    let given = Schema::new(Vec::from_iter(known.iter().zip(filter.column_indices()).map(field)));
    let condition = filter.expression().clone().transform_up(|part| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(column_as(column, &given, &known[column.index()])),
            None => Transformed::no(part),
        })
    });
    Ok(JoinFilter::new(condition.data()?, filter.column_indices().to_vec(), Arc::new(given)))
}

fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn column_as(column: &Column, given: &Schema, wanted: &FieldRef) -> PhysicalExprRef {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
    let value = Arc::new(column.clone());
    if given.field(column.index()).data_type() == wanted.data_type() {
        return value;
    }
    let cast = Arc::new(ScalarUDF::from(CheckedCast::new(wanted.data_type().clone(), false)));
    let (name, options) = (cast.name().to_owned(), OPTIONS.clone());
    Arc::new(ScalarFunctionExpr::new(&name, cast, vec![value], wanted.clone(), options))
}
