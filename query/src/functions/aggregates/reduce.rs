//! `sum`, `avg`, `vec_min` and `vec_max`, element by element.

use std::sync::Arc;

use compute_bridge::{Reduce, with_float};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};

use super::totals::{OneTotal, Totals, state_fields};
use crate::exprs::Sliding;
use crate::functions::manual::Entry;
use crate::types::tensor::{Real, TensorType, sql_name, sql_names};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "sum(x)",
        about: "The sum of vectors or matrices, element by element, in x's type. Like `avg`, `vec_min` and `vec_max`, it also works over windows.",
        example: "SELECT sum(v) AS total FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
    Entry {
        call: "avg(x)",
        about: "The mean, element by element, in x's type.",
        example: "SELECT avg(v) AS mean FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
    Entry {
        call: "vec_min(x)",
        about: "The least of each element. `min` compares whole values, as ever.",
        example: "SELECT vec_min(v) AS least FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
    Entry {
        call: "vec_max(x)",
        about: "The greatest of each element. `max` compares whole values, as ever.",
        example: "SELECT vec_max(v) AS greatest FROM (VALUES ([1, 6]), ([3, 2])) t(v)",
    },
];

/// Under the names `sum` and `avg` this also stands in for DataFusion's aggregates, until the
/// analyser hands scalar calls back to them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ReduceTensors {
    pub reduce: Reduce,
    aliases: Vec<String>,
    signature: Signature,
}

impl ReduceTensors {
    pub fn new(reduce: Reduce) -> Self {
        let aliases =
            if reduce == Reduce::Mean { avg_udaf().aliases().to_vec() } else { Vec::new() };
        Self { reduce, aliases, signature: Signature::user_defined(Volatility::Immutable) }
    }

    /// DataFusion's aggregate of this name, if `arguments` are its business.
    pub fn scalar_counterpart(&self, arguments: &[DataType]) -> Option<Arc<AggregateUDF>> {
        match (self.reduce, arguments) {
            (_, [argument]) if TensorType::of_list(argument).is_some() => None,
            (Reduce::Sum, _) => Some(sum_udaf()),
            (Reduce::Mean, _) => Some(avg_udaf()),
            _ => None,
        }
    }

    fn label(&self) -> &'static str {
        match self.reduce {
            Reduce::Mean => "avg",
            Reduce::Min => "vec_min",
            Reduce::Max => "vec_max",
            _ => "sum",
        }
    }

    fn tensor_type(&self, arguments: &[DataType]) -> Result<TensorType> {
        match arguments {
            [argument] => TensorType::of_list(argument).ok_or_else(|| {
                plan_datafusion_err!(
                    "{} takes a vector or a matrix, not {}",
                    self.label(),
                    sql_name(argument)
                )
            }),
            _ => plan_err!("{} takes 1 argument, not {}", self.label(), arguments.len()),
        }
    }

    fn totals<T: Real>(&self, call: &AccumulatorArgs<'_>) -> Result<Totals<T>> {
        if call.is_distinct {
            return not_impl_err!(
                "{}(DISTINCT …) of vectors; apply DISTINCT in a subquery",
                self.label()
            );
        }
        Ok(Totals::new(self.label(), self.reduce, self.result_of(call)?))
    }

    fn result_of(&self, call: &AccumulatorArgs<'_>) -> Result<TensorType> {
        self.tensor_type(std::slice::from_ref(call.return_type()))
    }
}

fn coerced_for(aggregate: &AggregateUDF, types: &[DataType]) -> Result<Vec<DataType>> {
    let fields: Vec<FieldRef> =
        types.iter().map(|data_type| Field::new("", data_type.clone(), true).into()).collect();
    Ok(fields_with_udf(&fields, aggregate)?.iter().map(|field| field.data_type().clone()).collect())
}

impl AggregateUDFImpl for ReduceTensors {
    fn name(&self) -> &str {
        self.label()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let Some(scalar) = self.scalar_counterpart(types) else {
            return Ok(self.tensor_type(types)?.data_type());
        };
        match coerced_for(&scalar, types) {
            Ok(coerced) => scalar.return_type(&coerced),
            Err(_) => {
                plan_err!(
                    "{} takes one number, vector or matrix, not ({})",
                    self.label(),
                    sql_names(types)
                )
            }
        }
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(state_fields(&call))
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        with_float!(self.result_of(&call)?.dtype, T => Ok(Box::new(OneTotal(self.totals::<T>(&call)?))))
    }

    fn create_sliding_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        with_float!(self.result_of(&call)?.dtype, T => Ok(Box::new(Sliding::new(self.totals::<T>(&call)?))))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        with_float!(self.result_of(&call)?.dtype, T => Ok(Box::new(self.totals::<T>(&call)?)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
