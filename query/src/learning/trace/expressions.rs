//! An expression over some rows: as a term on the tape, or as values.

use compute_bridge::{FloatType, Var};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::Tracer;
use super::rows::{Origin, Rows, batch_of, row_numbers};
use super::term::{Blame, Halt, Term};
use crate::exprs::any_part;
use crate::learning::operand::{Operand, float_type};
use crate::planner::Compiler;
use crate::planner::subqueries::sole::hands_on;
use crate::types::tensor::{Shape, TensorType};

/// They tell the shape of a value, and nothing of its elements.
const MEASURES: [&str; 6] =
    ["array_dims", "array_length", "cardinality", "count", "length", "shape"];

#[derive(Clone)]
pub(super) struct Scope<'s, 'a, 'b, 't> {
    pub tracer: &'s Tracer<'a, 'b, 't>,
    pub rows: &'s Rows<'t>,
    /// The rows that reach a branch. On others, an expression that DataFusion evaluates might fail.
    pub guard: Option<BooleanBuffer>,
}

impl<'a, 'b, 't> Tracer<'a, 'b, 't> {
    pub(super) fn over<'s>(&'s self, rows: &'s Rows<'t>) -> Scope<'s, 'a, 'b, 't> {
        Scope { tracer: self, rows, guard: None }
    }
}

impl<'t> Scope<'_, '_, '_, 't> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn within(&self, rows: &BooleanBuffer) -> Self {
        Self {
            guard: Some(self.guard.as_ref().map_or_else(|| rows.clone(), |outer| outer & rows)),
            ..*self
        }
    }

    /// `None` leaves the rows as they are.
    pub fn at_most(&self, rows: Option<&BooleanBuffer>) -> Self {
        rows.map_or_else(|| self.clone(), |rows| self.within(rows))
    }

    pub fn reaches(&self, row: usize) -> bool {
        self.guard.as_ref().is_none_or(|guard| guard.value(row))
    }

    pub fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(&self.rows.schema)
    }

    fn origin(&self, expr: &Expr) -> Option<&Origin<'t>> {
        self.rows.column(expr.try_as_col()?)?.1.as_ref()
    }

    /// Whether `expr` reads anything on the tape.
    pub fn is_on_tape(&self, expr: &Expr) -> bool {
        let is_on_tape = |part: &Expr| match part {
            Expr::ScalarSubquery(it) => !self.tracer.is_constant(&it.subquery),
            _ => matches!(self.origin(part), Some(Origin::Reference(_))),
        };
        self.len() > 0 && any_part(expr, is_on_tape)
    }

    /// A column of a projection.
    pub fn output(&self, expr: &Expr) -> Result<(ArrayRef, Option<Origin<'t>>)> {
        if let Some(column) = expr.try_as_col().and_then(|name| self.rows.column(name)) {
            return Ok(column.clone());
        }
        let data_type = self.type_of(expr)?;
        let term = match data_type {
            _ if !self.is_on_tape(expr) => None,
            DataType::Boolean => Some(self.condition(expr).map(|it| it.term())),
            _ => float_type(&data_type).map(|_| self.term(expr)),
        };
        let blame = match term {
            Some(Ok(term)) => return Ok((row_numbers(self.len()), Some(Origin::Reference(term)))),
            Some(Err(Halt::Failed(cause))) => return Err(cause),
            Some(Err(Halt::NoDerivative(blame))) => Some(blame),
            None => self.blame(expr, &describe(expr)),
        };
        Ok((self.values(expr)?, blame.map(Origin::Opaque)))
    }

    /// A parameter that the value of `expr` depends on, other than through a choice of rows or of a branch.
    pub fn blame(&self, expr: &Expr, cause: &str) -> Option<Blame> {
        let of_all = |parts: Vec<&Expr>| parts.into_iter().find_map(|part| self.blame(part, cause));
        match (expr, self.origin(expr)) {
            (_, Some(Origin::Opaque(blame))) => Some(blame.clone()),
            (_, Some(Origin::Reference(term))) => {
                Some(Blame { parameter: term.values.parameter()?, cause: cause.into() })
            }
            (Expr::Case(case), _) => of_all(
                case.when_then_expr
                    .iter()
                    .map(|it| &*it.1)
                    .chain(case.else_expr.as_deref())
                    .collect(),
            ),
            (Expr::IsNull(_) | Expr::IsNotNull(_), _) => None,
            (Expr::ScalarFunction(_) | Expr::AggregateFunction(_), _)
                if MEASURES.contains(&&*describe(expr)) =>
            {
                None
            }
            (Expr::AggregateFunction(call), _) => of_all(call.params.args.iter().collect()),
            (Expr::ScalarSubquery(it), _) => {
                let (rows, column) = self.tracer.sole_row(&it.subquery).ok()??;
                self.tracer.over(&rows).blame(&column, cause)
            }
            _ => {
                let mut found = None;
                let _ = expr.apply_children(|part| {
                    found = found.take().or_else(|| self.blame(part, cause));
                    Ok(TreeNodeRecursion::Continue)
                });
                found
            }
        }
    }

    /// `expr` as a term, in its own precision.
    pub fn term(&self, expr: &Expr) -> Result<Term<'t>, Halt> {
        self.term_as(expr, TensorType::widest(TensorType::of(&self.type_of(expr)?)))
    }

    pub fn term_as(&self, expr: &Expr, float: FloatType) -> Result<Term<'t>, Halt> {
        if self.is_on_tape(expr) && float_type(&self.type_of(expr)?).is_some() {
            let derived =
                stacker::maybe_grow(128 << 10, 4 << 20, || match self.referred(expr)? {
                    Some(term) => Ok(Some(term)),
                    None => self.derived(expr),
                });
            if let Some(term) = derived? {
                return Ok(term.cast(float));
            }
        }
        match self.blame(expr, &describe(expr)) {
            Some(blame) => Err(Halt::NoDerivative(blame)),
            None => Ok(self.constant(expr, float)?),
        }
    }

    /// The term of a column of references, or of a subquery.
    pub fn referred(&self, expr: &Expr) -> Result<Option<Term<'t>>, Halt> {
        if let Expr::ScalarSubquery(it) = expr {
            let row = self.tracer.sole_row(&it.subquery)?;
            return row.map(|(rows, column)| self.tracer.over(&rows).term(&column)).transpose();
        }
        let column = expr.try_as_col().or(hands_on(expr).map(|(column, _)| column));
        let Some((references, Some(Origin::Reference(term)))) =
            column.and_then(|it| self.rows.column(it))
        else {
            return Ok(None);
        };
        // The check of a subquery's rows runs on the references as it would on the values.
        let references = match expr {
            Expr::Column(_) => references.clone(),
            _ => self.evaluate(expr, |column, _| Ok(column.0.clone()))?,
        };
        Ok(Some(self.tracer.follow(term, references.as_primitive())?))
    }

    /// The present values of `expr`, as a term through which no derivative passes.
    pub fn constant(&self, expr: &Expr, float: FloatType) -> Result<Term<'t>> {
        let tape = self.tracer.tape;
        let literal = expr.as_literal().filter(|it| it.data_type().is_numeric());
        if let Some(ScalarValue::Float64(Some(number))) =
            literal.and_then(|it| it.cast_to(&DataType::Float64).ok())
        {
            return Ok(Term::new(tape.number(number, float), Shape::Scalar));
        }
        let values = match expr.as_literal() {
            Some(literal) => literal.to_array()?,
            None => self.values(expr)?,
        };
        let is_null = values.logical_null_count() == values.len();
        match Operand::new(&[(values, None)], float, &self.tracer.memory)? {
            Some(operand) => Ok(self.tracer.shared(&operand)),
            None if is_null => Ok(Term::new(tape.number(0.0, float), Shape::Scalar)
                .only(Some(tape.number(0.0, float)))),
            None => Err(exec_datafusion_err!(
                "in a loss, the values of {} must have one shape and no NULL element",
                expr.schema_name()
            )),
        }
    }

    /// The present values of `expr`.
    pub fn values(&self, expr: &Expr) -> Result<ArrayRef> {
        self.evaluate(expr, |(values, origin), data_type| match origin {
            Some(Origin::Reference(term)) => {
                self.values_of(&self.tracer.follow(term, values.as_primitive())?, data_type)
            }
            _ => Ok(values.clone()),
        })
    }

    fn values_of(&self, term: &Term<'t>, data_type: &DataType) -> Result<ArrayRef> {
        let values = self.tracer.compute(term.values, self.len())?;
        Operand { values, shape: term.shape, nulls: self.nulls(term.valid)? }.array(data_type)
    }

    pub fn nulls(&self, valid: Option<Var<'t>>) -> Result<Option<NullBuffer>> {
        valid.map(|valid| self.tracer.is_true(valid, self.len()).map(NullBuffer::new)).transpose()
    }

    /// Has DataFusion evaluate `expr`, on what `read` makes of each of its columns.
    fn evaluate(
        &self,
        expr: &Expr,
        read: impl Fn(&(ArrayRef, Option<Origin<'t>>), &DataType) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let (expr, schema) = (self.tracer.with_subquery_values(expr.clone())?, &self.rows.schema);
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for name in expr.column_refs() {
            let at = schema.index_of_column(name)?;
            let ((table, field), values) = (
                schema.qualified_field(at),
                read(&self.rows.columns[at], schema.field(at).data_type())?,
            );
            fields.push((
                table.cloned(),
                field
                    .as_ref()
                    .clone()
                    .with_data_type(values.data_type().clone())
                    .with_nullable(true)
                    .into(),
            ));
            columns.push(values);
        }
        if let (Expr::Column(_), [only]) = (&expr, &columns[..]) {
            return Ok(only.clone());
        }
        let compiler =
            Compiler { session: &self.tracer.loss.state, subqueries: &Default::default() };
        let compiled =
            compiler.compile(&expr, &DFSchema::new_with_metadata(fields, Default::default())?)?;
        let batch = batch_of(columns, self.len())?;
        let values = match &self.guard {
            Some(guard) => {
                compiled.evaluate_selection(&batch, &BooleanArray::new(guard.clone(), None))
            }
            None => compiled.evaluate(&batch),
        };
        values?.into_array(self.len())
    }
}

/// What a message calls the operation at the top of `expr`.
pub(super) fn describe(expr: &Expr) -> String {
    match expr {
        Expr::Alias(alias) => describe(&alias.expr),
        Expr::ScalarFunction(call) => call.name().into(),
        Expr::AggregateFunction(call) => call.func.name().into(),
        Expr::WindowFunction(call) => format!("the window function {}", call.fun.name()),
        Expr::BinaryExpr(binary) => format!("the operator {}", binary.op),
        Expr::Cast(cast) => format!("a CAST to {}", crate::types::sql_name(cast.field.data_type())),
        other => other.schema_name().to_string(),
    }
}
