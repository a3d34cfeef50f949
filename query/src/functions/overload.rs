//! Functions whose meaning depends on their arguments.
//!
//! SQL calls an [`Overload`], which the analyser replaces with what it stands for: a call of
//! DataFusion's function, one of ours, or a small expression. The rules after that see one spelling.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use compute_bridge::FloatType;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, ident, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;

use crate::exprs::{CheckedCast, for_rows};
use crate::types::tensor::{Shape, TensorType};

/// The functions that a session had before ours, by name.
pub(crate) type Builtins = HashMap<String, Arc<ScalarUDF>>;

/// The arguments of a call, as they were written.
pub(crate) struct Arguments {
    pub exprs: Vec<Expr>,
    pub types: Vec<DataType>,
}

impl Arguments {
    pub fn new(exprs: Vec<Expr>, columns: &DFSchema) -> Result<Self> {
        let types = exprs.iter().map(|expr| expr.get_type(columns)).collect::<Result<_>>()?;
        Ok(Self { exprs, types })
    }

    /// The type of an argument that is a vector or a matrix.
    pub fn tensor(&self, position: usize) -> Option<TensorType> {
        TensorType::of_list(self.types.get(position)?)
    }

    pub fn tensors(&self) -> impl Iterator<Item = TensorType> {
        self.types.iter().filter_map(TensorType::of_list)
    }

    /// The rank that a literal text shows by its brackets.
    pub fn written_shape(&self, position: usize) -> Option<Shape<Option<usize>>> {
        let text = self.exprs[position].as_literal()?.try_as_str()??;
        let is_matrix = text.trim_start().strip_prefix('[')?.trim_start().starts_with('[');
        Some(if is_matrix { Shape::Matrix(None, None) } else { Shape::Vector(None) })
    }

    /// Reads each text for which a shape is `expected` as a vector or a matrix, in the precision of
    /// the other arguments. A literal has the rank that it shows.
    pub fn read_text(
        mut self,
        expected: impl Fn(&Self, usize) -> Option<Shape<Option<usize>>>,
    ) -> Self {
        let dtype = self.tensors().map(|tensor| tensor.dtype).max().unwrap_or(FloatType::F64);
        for position in 0..self.exprs.len() {
            if self.types[position].is_string()
                && let Some(shape) = expected(&self, position)
            {
                let shape = self.written_shape(position).unwrap_or(shape.map(|_| None));
                let target = TensorType { dtype, shape }.data_type();
                let text = std::mem::take(&mut self.exprs[position]);
                self.exprs[position] =
                    ScalarUDF::from(CheckedCast::new(target.clone(), false)).call(vec![text]);
                self.types[position] = target;
            }
        }
        self
    }
}

type Meaning = Arc<dyn Fn(Arguments) -> Result<Expr> + Send + Sync>;

pub(crate) struct Overload {
    /// A function's name or an operator's symbol.
    name: &'static str,
    aliases: Vec<String>,
    meaning: Meaning,
    builtin: Option<Arc<ScalarUDF>>,
    signature: Signature,
}

impl Overload {
    pub fn new(
        name: &'static str,
        meaning: impl Fn(Arguments) -> Result<Expr> + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { name, aliases: Vec::new(), meaning: Arc::new(meaning), builtin: None, signature }
    }

    pub fn with_aliases(self, aliases: Vec<String>) -> Self {
        Self { aliases, ..self }
    }

    /// Leaves each call but those that `are_ours` to DataFusion's function of this name, if it has one.
    pub fn beside(self, builtins: &Builtins, are_ours: fn(&Arguments) -> bool) -> Self {
        let Some(builtin) = builtins.get(self.name).cloned() else { return self };
        let (ours, theirs) = (self.meaning, builtin.clone());
        let meaning = move |arguments: Arguments| match are_ours(&arguments) {
            true => ours(arguments),
            false => Ok(theirs.call(arguments.exprs)),
        };
        let aliases = builtin.aliases().to_vec();
        Self { aliases, meaning: Arc::new(meaning), builtin: Some(builtin), ..self }
    }

    /// What a call with `arguments` stands for.
    pub fn expand(&self, arguments: Arguments) -> Result<Expr> {
        (self.meaning)(arguments)
    }

    /// The expansion over a made-up column for each argument that is no literal.
    fn expand_over<'a>(
        &self,
        fields: &[FieldRef],
        literals: impl Iterator<Item = Option<&'a ScalarValue>>,
    ) -> Result<(Expr, DFSchema)> {
        let numbered =
            |(n, field): (usize, &FieldRef)| Field::clone(field).with_name(n.to_string());
        let fields = fields.iter().enumerate().map(numbered).collect();
        let columns = DFSchema::from_unqualified_fields(fields, HashMap::new())?;
        let exprs = (columns.fields().iter().zip(literals))
            .map(|(field, literal)| literal.cloned().map_or_else(|| ident(field.name()), lit));
        Ok((self.expand(Arguments::new(exprs.collect(), &columns)?)?, columns))
    }
}

impl ScalarUDFImpl for Overload {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names = Vec::from_iter(arguments.iter().map(|it| it.schema_name().to_string()));
        Ok(match self.name.starts_with(char::is_alphabetic) {
            true => format!("{}({})", self.name, names.join(",")),
            false => format!("({})", names.join(&format!(" {} ", self.name))),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} needs its arguments to know its type", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let literals = call.scalar_arguments.iter().copied();
        let (expr, columns) = self.expand_over(call.arg_fields, literals)?;
        Ok(Arc::new(Field::clone(&expr.to_field(&columns)?.1).with_name(self.name)))
    }

    /// Only for an expression that the analyser does not see, such as a column's default.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let literals = call.args.iter().map(|argument| match argument {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        });
        let (expr, columns) = self.expand_over(&call.arg_fields, literals)?;
        let expr = cast(expr, call.return_type().clone());
        let expr = ExprSimplifier::new(SimplifyContext::default()).coerce(expr, &columns)?;
        let mut props = ExecutionProps::new();
        props.config_options = Some(call.config_options.clone());
        let expr = create_physical_expr(&expr, &columns, &props, &Default::default())?;
        for_rows(&call, |rows| {
            let values = call.args.iter().map(|it| it.to_array(rows)).collect::<Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch =
                RecordBatch::try_new_with_options(columns.inner().clone(), values, &options)?;
            expr.evaluate(&batch)?.into_array(rows)
        })
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.builtin.as_ref()?.documentation()
    }
}

impl fmt::Debug for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Overload").field(&self.name).finish()
    }
}

impl PartialEq for Overload {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Overload {}

impl Hash for Overload {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
