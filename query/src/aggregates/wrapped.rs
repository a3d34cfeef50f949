//! An aggregate that is another in all but how its accumulators are made.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, ReversedUDAF, SetMonotonicity,
    Signature,
};

type Made = Result<Box<dyn Accumulator>>;
type Make<'a> = &'a dyn Fn(AccumulatorArgs<'_>) -> Made;
type Wrap = dyn Fn(AccumulatorArgs<'_>, Make<'_>) -> Made + Send + Sync;

/// `aggregate`, whose accumulators come from `wrap`. That is given the way to make the usual one.
pub(crate) fn with_accumulators(
    aggregate: Arc<AggregateUDF>,
    wrap: impl Fn(AccumulatorArgs<'_>, Make<'_>) -> Made + Send + Sync + 'static,
) -> AggregateUDF {
    Wrapped { aggregate, wrap: Arc::new(wrap) }.into()
}

struct Wrapped {
    aggregate: Arc<AggregateUDF>,
    wrap: Arc<Wrap>,
}

impl AggregateUDFImpl for Wrapped {
    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Made {
        (self.wrap)(call, &|call| self.aggregate.accumulator(call))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs<'_>) -> Made {
        (self.wrap)(call, &|call| self.aggregate.create_sliding_accumulator(call))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.aggregate.reverse_udf() {
            ReversedUDAF::Reversed(aggregate) => {
                ReversedUDAF::Reversed(Arc::new(Self { aggregate, wrap: self.wrap.clone() }.into()))
            }
            other => other,
        }
    }

    fn name(&self) -> &str {
        self.aggregate.name()
    }

    fn aliases(&self) -> &[String] {
        self.aggregate.aliases()
    }

    fn signature(&self) -> &Signature {
        self.aggregate.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.aggregate.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.aggregate.return_type(types)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.aggregate.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.aggregate.is_nullable()
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.aggregate.state_fields(call)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.aggregate.default_value(data_type)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.aggregate.order_sensitivity()
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.aggregate.inner().set_monotonicity(data_type)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.aggregate.supports_null_handling_clause()
    }

    fn supports_within_group_clause(&self) -> bool {
        self.aggregate.supports_within_group_clause()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.aggregate.documentation()
    }
}

impl fmt::Debug for Wrapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.aggregate.fmt(f)
    }
}

impl PartialEq for Wrapped {
    fn eq(&self, other: &Self) -> bool {
        self.aggregate == other.aggregate
    }
}

impl Eq for Wrapped {}

impl Hash for Wrapped {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.aggregate.hash(state);
    }
}
