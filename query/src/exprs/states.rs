//! An aggregate in two steps, which may run in different processes: one gives its state, and the other merges those.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Column;

/// The state that an aggregate has after its rows, as a struct. It has that aggregate's name.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StateOf(pub Arc<AggregateUDF>);

impl StateOf {
    /// The `state` of an accumulator, as a value of `data_type`.
    pub fn pack(state: Vec<ScalarValue>, data_type: &DataType) -> Result<ScalarValue> {
        let DataType::Struct(fields) = data_type else {
            return internal_err!("a state is a struct");
        };
        let part =
            |(value, field): (ScalarValue, &FieldRef)| value.cast_to(field.data_type())?.to_array();
        let parts = state.into_iter().zip(fields).map(part).collect::<Result<_>>()?;
        Ok(ScalarValue::Struct(Arc::new(StructArray::try_new(fields.clone(), parts, None)?)))
    }
}

fn state_fields(
    aggregate: &AggregateUDF,
    name: &str,
    arguments: &[FieldRef],
) -> Result<Vec<FieldRef>> {
    let return_field = aggregate.return_field(arguments)?;
    let call = StateFieldsArgs {
        name,
        input_fields: arguments,
        return_field,
        ordering_fields: &[],
        is_distinct: false,
    };
    let numbered = |(at, field): (usize, FieldRef)| {
        Arc::new(Field::new(format!("{name}[{at}]"), field.data_type().clone(), true))
    };
    Ok(aggregate.state_fields(call)?.into_iter().enumerate().map(numbered).collect())
}

impl AggregateUDFImpl for StateOf {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let arguments =
            Vec::from_iter(types.iter().map(|it| Field::new("", it.clone(), true).into()));
        Ok(DataType::Struct(state_fields(&self.0, "state", &arguments)?.into()))
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        state_fields(&self.0, call.name, call.input_fields)
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let step = Step::GiveState(call.return_type().clone());
        let return_field = self.0.return_field(call.expr_fields)?;
        Ok(Box::new(Half(self.0.accumulator(AccumulatorArgs { return_field, ..call })?, step)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// The result of an aggregate, from values of [`StateOf`] it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct MergeOf {
    aggregate: Arc<AggregateUDF>,
    /// What the aggregate was given.
    arguments: Vec<FieldRef>,
    signature: Signature,
}

impl MergeOf {
    pub fn new(aggregate: Arc<AggregateUDF>, arguments: Vec<FieldRef>) -> Self {
        Self { aggregate, arguments, signature: Signature::any(1, Volatility::Immutable) }
    }
}

impl AggregateUDFImpl for MergeOf {
    fn name(&self) -> &str {
        "merge"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.aggregate.return_field(&self.arguments)?.data_type().clone())
    }

    fn is_nullable(&self) -> bool {
        self.aggregate.is_nullable()
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        state_fields(&self.aggregate, call.name, &self.arguments)
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let columns = self.arguments.iter().enumerate();
        let exprs =
            &Vec::from_iter(columns.map(|(at, it)| Arc::new(Column::new(it.name(), at)) as _));
        let (schema, expr_fields) = (&Schema::new(self.arguments.clone()), &self.arguments);
        let inner =
            self.aggregate.accumulator(AccumulatorArgs { schema, exprs, expr_fields, ..call })?;
        Ok(Box::new(Half(inner, Step::TakeStates)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
enum Step {
    GiveState(DataType),
    TakeStates,
}

#[derive(Debug)]
struct Half(Box<dyn Accumulator>, Step);

impl Accumulator for Half {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match self.1 {
            Step::GiveState(_) => self.0.update_batch(values),
            Step::TakeStates => self.0.merge_batch(values[0].as_struct().columns()),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match &self.1 {
            Step::GiveState(data_type) => StateOf::pack(self.0.state()?, data_type),
            Step::TakeStates => self.0.evaluate(),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.0.size()
    }
}
