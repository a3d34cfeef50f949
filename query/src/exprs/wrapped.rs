//! An aggregate that is another in all but how its accumulators are made.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, ReversedUDAF,
    Signature,
};

pub(crate) type Made = Result<Box<dyn Accumulator>>;
type Make<'a> = &'a dyn Fn(AccumulatorArgs<'_>) -> Made;

/// How the accumulators of an aggregate are made, given the usual aggregate.
pub(crate) trait Accumulators: Send + Sync + 'static {
    fn plain(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        usual.accumulator(call)
    }

    fn sliding(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        usual.create_sliding_accumulator(call)
    }

    /// Without one for all groups, each group has a plain one.
    fn grouped(
        &self,
        _usual: &AggregateUDF,
        _call: AccumulatorArgs<'_>,
    ) -> Option<Result<Box<dyn GroupsAccumulator>>> {
        None
    }

    fn state(&self, usual: &AggregateUDF, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        usual.state_fields(call)
    }

    /// If so, its input needs no order.
    fn sorts_its_result(&self) -> bool {
        false
    }
}

pub(crate) fn wrapped(aggregate: Arc<AggregateUDF>, wrap: impl Accumulators) -> AggregateUDF {
    Wrapped { aggregate, wrap: Arc::new(wrap) }.into()
}

/// `aggregate`, whose accumulators come from `wrap`. That is given the way to make the usual one.
pub(crate) fn with_accumulators(
    aggregate: Arc<AggregateUDF>,
    wrap: impl Fn(AccumulatorArgs<'_>, Make<'_>) -> Made + Send + Sync + 'static,
) -> AggregateUDF {
    wrapped(aggregate, Around(wrap))
}

struct Around<F>(F);

impl<F> Accumulators for Around<F>
where
    F: Fn(AccumulatorArgs<'_>, Make<'_>) -> Made + Send + Sync + 'static,
{
    fn plain(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        self.0(call, &|call| usual.accumulator(call))
    }

    fn sliding(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        self.0(call, &|call| usual.create_sliding_accumulator(call))
    }
}

/// It never claims to be monotonic. DataFusion would take its results over a window for sorted, and
/// forget the NULLs of empty frames.
struct Wrapped {
    aggregate: Arc<AggregateUDF>,
    wrap: Arc<dyn Accumulators>,
}

impl AggregateUDFImpl for Wrapped {
    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Made {
        self.wrap.plain(&self.aggregate, call)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs<'_>) -> Made {
        self.wrap.sliding(&self.aggregate, call)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs<'_>) -> bool {
        self.wrap.grouped(&self.aggregate, call).is_some()
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let grouped = self.wrap.grouped(&self.aggregate, call);
        grouped.unwrap_or_else(|| internal_err!("{} takes one group at a time", self.name()))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.aggregate.reverse_udf() {
            _ if self.wrap.sorts_its_result() => ReversedUDAF::NotSupported,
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
        self.wrap.state(&self.aggregate, call)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.aggregate.default_value(data_type)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.wrap.sorts_its_result() {
            true => AggregateOrderSensitivity::Insensitive,
            false => self.aggregate.order_sensitivity(),
        }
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
