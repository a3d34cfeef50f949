//! Grouped `min` and `max` of floats start from the largest finite value, which beats an infinity,
//! and let whatever follows a NaN replace it.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-aggregate/src/min_max.rs>

use std::sync::Arc;

use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type,
};
use datafusion::common::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{AggregateUDF, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::exprs::Accumulators;
use crate::exprs::wrapped::wrapped;

pub(super) fn repair(aggregate: &Arc<AggregateUDF>, input: &DataType) -> Option<AggregateUDF> {
    let is_max = aggregate.is_descending().filter(|_| input.is_floating())?;
    Some(wrapped(aggregate.clone(), Extreme { is_max }))
}

/// It compares by bits, which is SQL's order since its input is canonical.
struct Extreme {
    is_max: bool,
}

impl Extreme {
    fn of<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let raise = |best: &mut T::Native, new: T::Native| {
            *best = if new.is_gt(*best) { new } else { *best };
        };
        let lower = |best: &mut T::Native, new: T::Native| {
            *best = if new.is_lt(*best) { new } else { *best };
        };
        if self.is_max {
            let groups = PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, raise);
            Box::new(groups.with_starting_value(T::Native::MIN_TOTAL_ORDER))
        } else {
            let groups = PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, lower);
            Box::new(groups.with_starting_value(T::Native::MAX_TOTAL_ORDER))
        }
    }
}

impl Accumulators for Extreme {
    fn grouped(
        &self,
        _: &AggregateUDF,
        call: AccumulatorArgs<'_>,
    ) -> Option<Result<Box<dyn GroupsAccumulator>>> {
        Some(Ok(match call.return_type() {
            DataType::Float16 => self.of::<Float16Type>(),
            DataType::Float32 => self.of::<Float32Type>(),
            _ => self.of::<Float64Type>(),
        }))
    }
}
