//! Only a CAST turns a list into text. DataFusion prints any value that a function on text is given.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::datatype::DataTypeExt;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition};
use datafusion::optimizer::AnalyzerRule;

use crate::exprs::rewrite_expressions;
use crate::types::tensor::sql_name;

/// It must run before types are coerced: after that, each conversion looks like a CAST.
#[derive(Debug)]
pub(crate) struct ListsStayLists;

impl AnalyzerRule for ListsStayLists {
    fn name(&self) -> &str {
        "lists_stay_lists"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expr, columns| {
            match expr {
                Expr::ScalarFunction(call) => refuse_printing(&*call.func, &call.args, columns)?,
                Expr::AggregateFunction(call) => {
                    refuse_printing(&*call.func, &call.params.args, columns)?
                }
                Expr::WindowFunction(call) => {
                    if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun {
                        refuse_printing(&**function, &call.params.args, columns)?
                    }
                }
                _ => {}
            }
            Ok(None)
        })
    }
}

fn refuse_printing(
    function: &impl UDFCoercionExt,
    arguments: &[Expr],
    columns: &DFSchema,
) -> Result<()> {
    let field = |argument: &Expr| Ok(argument.get_type(columns)?.into_nullable_field_ref());
    let given = arguments.iter().map(field).collect::<Result<Vec<FieldRef>>>().unwrap_or_default();
    if !given.iter().any(|field| field.data_type().is_list()) {
        return Ok(());
    }
    // Type coercion reports a call that fits no signature.
    let taken = fields_with_udf(&given, function).unwrap_or_default();
    let mut pairs = given.iter().zip(&taken).map(|(a, b)| (a.data_type(), b.data_type()));
    match pairs.find(|(given, taken)| given.is_list() && taken.is_string()) {
        Some((list, _)) => plan_err!(
            "{} takes text, not {}; to print a list, write CAST(… AS TEXT)",
            function.name(),
            sql_name(list)
        ),
        None => Ok(()),
    }
}
