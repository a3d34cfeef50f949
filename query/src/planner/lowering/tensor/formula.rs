//! From expressions over vectors to the nodes of a program.

use compute_bridge::{FloatType, Function, Metric, NO_COSINE, Node, Program, RowFunction, Value};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::exprs::{any_part, as_call};
use crate::functions::{Concat, Distance, Elementwise, GemmFunction, SimpleFunction, Slice};
use crate::operators::tensor::{Formula, Role};
use crate::types::tensor::{Shape, TensorType};

/// A call that a program can compute.
enum Operation {
    Apply(Function),
    Row(RowFunction),
    Distance(Metric),
    Slice(std::ops::Range<usize>),
    Concat,
    /// Which argument is the matrix, and whether the vector is multiplied by its transpose.
    Product(usize, bool),
}

/// An operation, and the role of each of its arguments.
fn operation<'e>(expr: &'e Expr, columns: &DFSchema) -> Option<(Operation, Vec<(&'e Expr, Role)>)> {
    use Role::{Matrix, Vector};
    let Expr::ScalarFunction(call) = expr else { return None };
    let operation = if let Some((it, _)) = as_call::<Elementwise>(expr) {
        Operation::Apply(it.function)
    } else if let Some((it, _)) = as_call::<SimpleFunction>(expr) {
        Operation::Row(*RowFunction::ALL.iter().find(|function| it.is(function.name()))?)
    } else if let Some((it, _)) = as_call::<Distance>(expr) {
        Operation::Distance(it.metric)
    } else if let Some((it, _)) = as_call::<Slice>(expr) {
        Operation::Slice(it.range.clone())
    } else if as_call::<Concat>(expr).is_some() {
        Operation::Concat
    } else {
        let (it, arguments) = as_call::<GemmFunction>(expr)?;
        let matrix = usize::from(role(arguments.first()?, columns)? == Vector);
        Operation::Product(matrix, it.transposed[matrix] == (matrix == 1))
    };
    let roles =
        call.args.iter().map(|argument| role(argument, columns)).collect::<Option<Vec<_>>>()?;
    let fits = match (&operation, &roles[..]) {
        (Operation::Apply(_), roles) => roles.contains(&Vector) && !roles.contains(&Matrix),
        (Operation::Product(..), [Vector, Matrix, rest @ ..] | [Matrix, Vector, rest @ ..]) => {
            rest.iter().all(|it| *it == Vector)
        }
        (Operation::Product(..), _) => false,
        (_, roles) => roles.iter().all(|it| *it == Vector),
    };
    (fits && expr.get_type(columns).is_ok())
        .then(|| (operation, call.args.iter().zip(roles).collect()))
}

pub(super) fn tensor_type(expr: &Expr, columns: &DFSchema) -> Option<TensorType> {
    TensorType::of(&expr.get_type(columns).ok().filter(|it| !it.is_null())?)
}

fn role(expr: &Expr, columns: &DFSchema) -> Option<Role> {
    Some(match tensor_type(expr, columns)?.shape {
        Shape::Scalar => Role::Scalar,
        Shape::Vector(_) => Role::Vector,
        Shape::Matrix(..) => Role::Matrix,
    })
}

pub(super) fn is_tensor(expr: &Expr, columns: &DFSchema) -> bool {
    role(expr, columns).is_some_and(|role| role != Role::Scalar)
}

/// Whether `expr` is worth a program: an operation on a column of vectors, or a product of any column.
pub(super) fn is_formula(expr: &Expr, columns: &DFSchema) -> bool {
    let is_heavy = |part: &Expr| match part {
        Expr::Column(_) => is_tensor(part, columns),
        _ => as_call::<GemmFunction>(part).is_some() && part.any_column_refs(),
    };
    operation(expr, columns).is_some()
        && any_part(expr, is_heavy)
        && !any_part(expr, Expr::is_volatile_node)
}

/// Whether `expr` is computed within the formula that it is an argument of.
fn is_inner(expr: &Expr, role: Role, columns: &DFSchema) -> bool {
    let is_position =
        matches!(operation(expr, columns), Some((Operation::Row(it), _)) if it.is_position());
    role != Role::Matrix && !is_position && is_formula(expr, columns)
}

/// `formula`, with what `change` makes of each operand that DataFusion evaluates for it.
pub(super) fn map_leaves(
    formula: &Expr,
    columns: &DFSchema,
    change: &mut dyn FnMut(&Expr, Role) -> Result<Expr>,
) -> Result<Expr> {
    let (Some((_, arguments)), Expr::ScalarFunction(call)) = (operation(formula, columns), formula)
    else {
        return change(formula, Role::Vector);
    };
    let argument = |(argument, role)| match is_inner(argument, role, columns) {
        true => map_leaves(argument, columns, change),
        false => change(argument, role),
    };
    Ok(call.func.call(arguments.into_iter().map(argument).collect::<Result<_>>()?))
}

/// Whether the values of its operands can make `formula` NULL.
pub(super) fn makes_nulls(formula: &Expr, columns: &DFSchema) -> bool {
    Compilation::new(columns).formula(formula).is_ok_and(|it| !it.nulls_at.is_empty())
}

/// A program in the making, whose inputs are `leaves`.
pub(super) struct Compilation<'a> {
    columns: &'a DFSchema,
    pub program: Program,
    pub leaves: Vec<(Expr, Role, FloatType)>,
    /// The most bytes in one value of one row, as far as the types tell.
    pub widest_bytes: usize,
}

impl<'a> Compilation<'a> {
    pub fn new(columns: &'a DFSchema) -> Self {
        Self {
            columns,
            program: Program::default(),
            leaves: Vec::new(),
            widest_bytes: size_of::<f64>(),
        }
    }

    /// `expr` is a formula, or a column of vectors.
    pub fn formula(&mut self, expr: &Expr) -> Result<Formula> {
        let mut nulls_at = Vec::new();
        let value = match operation(expr, self.columns) {
            Some(_) => self.call(expr, &mut nulls_at)?,
            None => {
                let float = self.float_of(expr)?;
                let leaf = self.leaf(expr, Role::Vector, float);
                self.program.push(Node::Vectors(leaf))
            }
        };
        Ok(Formula { value, nulls_at })
    }

    pub fn leaf(&mut self, expr: &Expr, role: Role, float: FloatType) -> usize {
        let leaf = (expr.clone(), role, float);
        self.leaves.iter().position(|known| *known == leaf).unwrap_or_else(|| {
            self.leaves.push(leaf);
            self.leaves.len() - 1
        })
    }

    /// It also notes the width of `expr`.
    pub fn float_of(&mut self, expr: &Expr) -> Result<FloatType> {
        let Some(TensorType { dtype, shape }) = tensor_type(expr, self.columns) else {
            return internal_err!("{expr} is no operand of a program");
        };
        let longest = shape.sizes().into_iter().flatten().max().unwrap_or(1);
        let bytes = if dtype == FloatType::F32 { size_of::<f32>() } else { size_of::<f64>() };
        self.widest_bytes = self.widest_bytes.max(longest * bytes);
        Ok(dtype)
    }

    fn call(&mut self, expr: &Expr, nulls_at: &mut Vec<(Value, f64)>) -> Result<Value> {
        let Some((operation, arguments)) = operation(expr, self.columns) else {
            return internal_err!("{expr} is no formula");
        };
        let result = self.float_of(expr)?;
        let mut operands = Vec::new();
        for (argument, role) in arguments {
            let own = self.float_of(argument)?;
            let wanted = if matches!(operation, Operation::Row(_) | Operation::Distance(_)) {
                own
            } else {
                result
            };
            let (value, float) = if is_inner(argument, role, self.columns) {
                (self.call(argument, nulls_at)?, own)
            } else {
                // A column of vectors is read where it lies, in its own type.
                let float =
                    if role == Role::Vector && argument.any_column_refs() { own } else { wanted };
                let leaf = self.leaf(argument, role, float);
                (
                    self.program.push(if role == Role::Scalar {
                        Node::Scalars(leaf)
                    } else {
                        Node::Vectors(leaf)
                    }),
                    float,
                )
            };
            operands.push(if float == wanted {
                value
            } else {
                self.program.push(Node::Cast(value, wanted))
            });
        }
        let (program, pair) =
            (&mut self.program, [operands[0], operands[1.min(operands.len() - 1)]]);
        Ok(match operation {
            Operation::Apply(function) => program.push(Node::Apply(function, pair)),
            Operation::Slice(range) => program.push(Node::Slice(pair[0], range)),
            Operation::Concat => program.push(Node::Concat(pair)),
            Operation::Row(function) => {
                if function == RowFunction::Normalize {
                    nulls_at.push((program.push(Node::Row(RowFunction::Norm, pair[0])), 0.0));
                }
                program.along_rows(function, pair[0])
            }
            Operation::Distance(metric) => {
                let distance = program.push(Node::Distance(metric, pair));
                nulls_at.extend((metric == Metric::Cosine).then_some((distance, NO_COSINE)));
                distance
            }
            Operation::Product(matrix, is_transposed) => {
                let product =
                    program.push(Node::Product([pair[1 - matrix], pair[matrix]], is_transposed));
                operands.get(2).map_or(product, |&bias| {
                    program.push(Node::Apply(Function::Add, [product, bias]))
                })
            }
        })
    }
}
