//! From expressions over vectors and small matrices to the nodes of a program.

use compute_bridge::{
    FloatType, Function, Metric, NO_COSINE, Node, Program, RowFunction, Value, with_float,
};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

use super::operation::{Operation, operation, role};
use crate::exprs::{any_part, as_call};
use crate::functions::GemmFunction;
use crate::operators::tensor::{Formula, Role};
use crate::types::dense_column;
use crate::types::tensor::{Shape, TensorType};

pub(super) fn tensor_type(expr: &Expr, columns: &DFSchema) -> Option<TensorType> {
    TensorType::of(&expr.get_type(columns).ok().filter(|it| !it.is_null())?)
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
    !role.is_matrix() && !is_position && is_formula(expr, columns)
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

/// Whether the host must look at the values of `formula`, which can make it NULL or make it fail.
pub(super) fn is_checked(formula: &Expr, columns: &DFSchema) -> bool {
    Compilation::new(columns)
        .formula(formula)
        .is_ok_and(|it| it.nulls_at.len() + it.finite.len() > 0)
}

/// As in a [`Formula`].
#[derive(Default)]
struct Checks {
    nulls_at: Vec<(Value, f64)>,
    finite: Vec<Value>,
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
        let mut checks = Checks::default();
        let value = match operation(expr, self.columns) {
            Some(_) => self.call(expr, &mut checks)?,
            None => {
                let float = self.float_of(expr, Role::Vector)?;
                let leaf = self.leaf(expr, Role::Vector, float);
                self.program.push(Node::Vectors(leaf))
            }
        };
        Ok(Formula { value, nulls_at: checks.nulls_at, finite: checks.finite })
    }

    pub fn leaf(&mut self, expr: &Expr, role: Role, float: FloatType) -> usize {
        let leaf = (expr.clone(), role, float);
        self.leaves.iter().position(|known| *known == leaf).unwrap_or_else(|| {
            self.leaves.push(leaf);
            self.leaves.len() - 1
        })
    }

    /// It also notes the width of `expr`.
    pub fn float_of(&mut self, expr: &Expr, role: Role) -> Result<FloatType> {
        let Some(TensorType { dtype, shape }) = tensor_type(expr, self.columns) else {
            return internal_err!("{expr} is no operand of a program");
        };
        let sizes = shape.sizes().into_iter().flatten();
        // A matrix that is a column or a constant is read where it lies.
        let is_in_place =
            role.is_matrix() && (expr.try_as_col().is_some() || !expr.any_column_refs());
        let longest = if is_in_place { sizes.max().unwrap_or(1) } else { sizes.product() };
        let bytes = if dtype == FloatType::F32 { size_of::<f32>() } else { size_of::<f64>() };
        self.widest_bytes = self.widest_bytes.max(longest * bytes);
        Ok(dtype)
    }

    fn call(&mut self, expr: &Expr, checks: &mut Checks) -> Result<Value> {
        let Some((operation, arguments)) = operation(expr, self.columns) else {
            return internal_err!("{expr} is no formula");
        };
        let result = self.float_of(expr, Role::Vector)?;
        let mut operands = Vec::new();
        for (argument, role) in arguments {
            let own = self.float_of(argument, role)?;
            let wanted = if matches!(operation, Operation::Row(_) | Operation::Distance(_)) {
                own
            } else {
                result
            };
            let (value, float) = if is_inner(argument, role, self.columns) {
                (self.call(argument, checks)?, own)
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
        if let Operation::Inverse(side) = operation {
            let leaf = self.leaf(&identity(side, result)?, Role::Vector, result);
            operands.push(self.program.push(Node::Vectors(leaf)));
        }
        let (program, pair) =
            (&mut self.program, [operands[0], operands[1.min(operands.len() - 1)]]);
        let value = match operation {
            Operation::Apply(function) => program.push(Node::Apply(function, pair)),
            Operation::Slice(range) => program.push(Node::Slice(pair[0], range)),
            Operation::Concat => program.push(Node::Concat(pair)),
            Operation::Row(function) => {
                if function == RowFunction::Normalize {
                    checks
                        .nulls_at
                        .push((program.push(Node::Row(RowFunction::Norm, pair[0])), 0.0));
                }
                program.along_rows(function, pair[0])
            }
            Operation::Distance(metric) => {
                let distance = program.push(Node::Distance(metric, pair));
                checks.nulls_at.extend((metric == Metric::Cosine).then_some((distance, NO_COSINE)));
                distance
            }
            Operation::Product(matrix, is_transposed) => {
                program.push(Node::Product([pair[1 - matrix], pair[matrix]], is_transposed))
            }
            Operation::Matmul(sizes, transposed) => {
                let oriented = [0, 1].map(|side| match transposed[side] {
                    true => program.push(Node::Transpose(pair[side], sizes[side + 1])),
                    false => pair[side],
                });
                program.push(Node::Matmul(oriented, sizes))
            }
            Operation::Transpose(rows) => program.push(Node::Transpose(pair[0], rows)),
            Operation::Solve | Operation::Inverse(_) => {
                let solution = program.push(Node::Solve(pair));
                checks.finite.push(program.push(Node::Row(RowFunction::Sum, solution)));
                solution
            }
        };
        // Only a product has a third operand.
        Ok(operands
            .get(2)
            .map_or(value, |&bias| program.push(Node::Apply(Function::Add, [value, bias]))))
    }
}

fn identity(side: usize, dtype: FloatType) -> Result<Expr> {
    let (shape, cells) =
        (Shape::Matrix(side, side), (0..side * side).map(|at| at % (side + 1) == 0));
    let tensor = TensorType { dtype, shape: shape.known() };
    let matrix = with_float!(dtype, T => dense_column(tensor, shape, 1, cells.map(T::from).collect(), None))?;
    Ok(lit(ScalarValue::try_from_array(&matrix, 0)?))
}
