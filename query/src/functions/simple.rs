//! What the small functions share: checking arguments, and being a DataFusion function.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{
    Result, ScalarValue, exec_datafusion_err, internal_datafusion_err, internal_err, plan_err,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::linear_algebra::Solvers;
use super::overload::Overload;
use crate::exprs::for_rows;
use crate::runtime::{Engine, Settings};
use crate::types::tensor::{Real, Shape, TensorType, sql_name};
use crate::types::{Tensor, Tensors, build_column, convert};

/// What a function accepts in one place.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Accepts {
    Vector,
    Matrix,
    VectorOrMatrix,
    Integer,
    /// An integer that becomes part of the result's type if it is a literal.
    Size,
}

/// What is known of a call while it is planned.
pub(super) struct Planned {
    /// The types of the first argument and of the last.
    pub input: TensorType,
    pub last: TensorType,
    pub size: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Definition {
    pub name: &'static str,
    pub parameters: &'static [(&'static str, Accepts)],
    pub returns: fn(Planned) -> Result<DataType>,
    pub compute: fn(&Call<'_>) -> Result<ArrayRef>,
}

pub(super) struct Call<'a> {
    pub name: &'static str,
    pub rows: usize,
    pub arguments: &'a [ColumnarValue],
    engine: &'a Arc<Engine>,
    options: &'a ConfigOptions,
    pub result: &'a DataType,
}

impl Call<'_> {
    pub fn solvers(&self) -> Solvers {
        Solvers {
            function: self.name,
            engine: self.engine.clone(),
            kernels: Settings::kernels(self.options),
        }
    }

    pub fn input_type(&self) -> Result<TensorType> {
        self.tensor_type(&self.arguments[0].data_type())
    }

    pub fn result_type(&self) -> Result<TensorType> {
        self.tensor_type(self.result)
    }

    fn tensor_type(&self, data_type: &DataType) -> Result<TensorType> {
        TensorType::of(data_type)
            .ok_or_else(|| internal_datafusion_err!("{} was planned with {data_type}", self.name))
    }

    pub fn input<T: Real>(&self) -> Result<Tensors<T>> {
        Tensors::of_argument(self.name, &self.arguments[0])
    }

    /// Makes a tensor of `reshape`d size from each input that is not NULL.
    pub fn map_input<T: Real>(
        &self,
        reshape: fn(Shape) -> Shape,
        fill: impl Fn(Tensor<'_, T>, &mut [T]),
    ) -> Result<ArrayRef> {
        let input = self.input::<T>()?;
        let shapes = (0..self.rows).map(|row| Ok(input.get(row)?.map(|x| reshape(x.shape))));
        build_column(self.result_type()?, shapes, |row, out| {
            input.get(row)?.into_iter().for_each(|tensor| fill(tensor, out));
            Ok(())
        })
    }

    pub fn integers(&self, index: usize) -> Result<Int64Array> {
        Ok(convert(&self.arguments[index].to_array(self.rows)?, &DataType::Int64)?
            .as_primitive()
            .clone())
    }

    pub fn sizes(&self, index: usize) -> Result<Vec<Option<usize>>> {
        self.integers(index)?
            .iter()
            .map(|size| size.map(|size| checked_size(self.name, size)).transpose())
            .collect()
    }
}

fn checked_size(function: &str, size: i64) -> Result<usize> {
    usize::try_from(size)
        .map_err(|_| exec_datafusion_err!("{function}: the size {size} is negative"))
}

#[derive(Debug, Clone)]
pub(crate) struct SimpleFunction {
    definition: &'static Definition,
    engine: Arc<Engine>,
    pub size_is_open: bool,
    signature: Signature,
}

impl SimpleFunction {
    pub(super) fn new(definition: &'static Definition, engine: Arc<Engine>) -> Self {
        Self {
            definition,
            engine,
            size_is_open: false,
            signature: Signature::user_defined(Volatility::Immutable),
        }
    }

    /// The function as SQL calls it, with text for any vector or matrix.
    pub fn named(name: &str, size_is_open: bool, engine: Arc<Engine>) -> Option<Self> {
        let definition = super::definitions().find(|it| it.name == name)?;
        Some(Self { size_is_open, ..Self::new(definition, engine) })
    }

    pub(super) fn overload(definition: &'static Definition, engine: &Arc<Engine>) -> Overload {
        let function = ScalarUDF::from(Self::new(definition, engine.clone()));
        Overload::new(definition.name, move |arguments| {
            let arguments = arguments.read_text(|_, at| match definition.parameters.get(at)?.1 {
                Accepts::Vector | Accepts::VectorOrMatrix => Some(Shape::Vector(None)),
                Accepts::Matrix => Some(Shape::Matrix(None, None)),
                Accepts::Integer | Accepts::Size => None,
            });
            Ok(function.call(arguments.exprs))
        })
    }

    pub fn is(&self, name: &str) -> bool {
        self.definition.name == name
    }

    /// If the size among `arguments` is no literal, a function whose type stays open even when
    /// the optimiser folds that size into one.
    pub fn with_open_size(&self, arguments: &[Expr]) -> Option<Self> {
        let size = arguments.get(self.size_position()?)?;
        (!self.size_is_open && !matches!(size, Expr::Literal(..)))
            .then(|| Self { size_is_open: true, ..self.clone() })
    }

    fn size_position(&self) -> Option<usize> {
        self.definition.parameters.iter().position(|&(_, accepts)| accepts == Accepts::Size)
    }

    fn check_arguments(&self, arguments: &[FieldRef]) -> Result<()> {
        let Definition { name, parameters, .. } = self.definition;
        let usage = || {
            format!(
                "{name}({})",
                parameters.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
            )
        };
        if arguments.len() != parameters.len() {
            return plan_err!("{} was given {} arguments", usage(), arguments.len());
        }
        for (argument, (parameter, accepts)) in
            arguments.iter().map(|field| field.data_type()).zip(*parameters)
        {
            let shape = TensorType::of_list(argument).map(|tensor| tensor.shape);
            let (fits, expected) = match accepts {
                Accepts::Vector => (matches!(shape, Some(Shape::Vector(_))), "a vector"),
                Accepts::Matrix => (matches!(shape, Some(Shape::Matrix(..))), "a matrix"),
                Accepts::VectorOrMatrix => (shape.is_some(), "a vector or a matrix"),
                Accepts::Integer | Accepts::Size => (argument.is_integer(), "an integer"),
            };
            if !fits && !argument.is_null() {
                return plan_err!(
                    "in {}, {parameter} must be {expected}, not {}",
                    usage(),
                    sql_name(argument)
                );
            }
        }
        Ok(())
    }
}

impl PartialEq for SimpleFunction {
    fn eq(&self, other: &Self) -> bool {
        (self.definition.name, self.size_is_open) == (other.definition.name, other.size_is_open)
    }
}

impl Eq for SimpleFunction {}

impl Hash for SimpleFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.definition.name.hash(state);
    }
}

impl ScalarUDFImpl for SimpleFunction {
    fn name(&self) -> &str {
        self.definition.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} needs its arguments to know its type", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.check_arguments(call.arg_fields)?;
        let literal_size = self
            .size_position()
            .filter(|_| !self.size_is_open)
            .and_then(|position| call.scalar_arguments[position]);
        let size = match literal_size {
            Some(ScalarValue::Int64(Some(size))) => Some(checked_size(self.name(), *size)?),
            _ => None,
        };
        let tensor = |field: Option<&FieldRef>| {
            field
                .and_then(|field| TensorType::of(field.data_type()))
                .ok_or_else(|| internal_datafusion_err!("unchecked argument"))
        };
        let (input, last) = (tensor(call.arg_fields.first())?, tensor(call.arg_fields.last())?);
        Ok(Arc::new(Field::new(
            self.name(),
            (self.definition.returns)(Planned { input, last, size })?,
            true,
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| {
            (self.definition.compute)(&Call {
                name: self.definition.name,
                rows,
                arguments: &call.args,
                engine: &self.engine,
                options: &call.config_options,
                result: call.return_type(),
            })
        })
    }
}
