//! `lag` and `lead` cast their default to the type of their value, whatever that loses, and take only
//! a constant for it. With IGNORE NULLS, they even give it for an offset of 0.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-window/src/lead_lag.rs>

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::binary::type_union_resolution;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::function::{
    ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawWindowExpr};
use datafusion::logical_expr::{
    Documentation, Expr, LimitEffect, PartitionEvaluator, ReversedUDWF, Signature, TypeSignature,
    WindowUDF, WindowUDFImpl, lit, when,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::prelude::SessionContext;

use super::window_call;
use crate::exprs::parameter_number;
use crate::types::tensor::sql_name;

const NAMES: [&str; 2] = ["lag", "lead"];

pub(super) fn install(context: &SessionContext) -> Result<()> {
    for usual in NAMES.into_iter().filter_map(|name| context.udwf(name).ok()) {
        let signature =
            Signature { type_signature: TypeSignature::UserDefined, ..usual.signature().clone() };
        context.register_udwf(WithCommonType { usual, signature }.into());
    }
    context.state_ref().write().register_expr_planner(Arc::new(DefaultsByRow))
}

/// An offset of 0 gives the row's own value, whether or not it is NULL.
pub(super) fn respect_own_row(call: &mut WindowFunction) {
    let is_zero =
        |offset: &ScalarValue| offset.cast_to(&DataType::Int64).is_ok_and(|it| it == 0_i64.into());
    if NAMES.contains(&call.fun.name())
        && call.params.args.get(1).and_then(Expr::as_literal).is_some_and(is_zero)
    {
        call.params.null_treatment = None;
    }
}

/// Plans a default that differs from row to row as a CASE around the call.
#[derive(Debug)]
struct DefaultsByRow;

impl ExprPlanner for DefaultsByRow {
    fn plan_window(&self, mut raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let varies = |part: &Expr| {
            use Expr::{AggregateFunction, Column, Exists, InSubquery, OuterReferenceColumn};
            // The binder shows a parameter as a column of its name.
            let reads_rows = matches!(part, Column(it) if parameter_number(&it.name).is_none())
                || matches!(part, OuterReferenceColumn(..))
                || matches!(part, AggregateFunction(_) | Exists(_) | InSubquery(_))
                || matches!(part, Expr::ScalarSubquery(_) | Expr::SetComparison(_));
            Ok(reads_rows || part.is_volatile_node())
        };
        let function = raw.func_def.name();
        match &raw.args[..] {
            _ if !NAMES.contains(&function) => return Ok(PlannerResult::Original(raw)),
            [_, offset, ..] if offset.exists(varies)? => {
                return plan_err!("{function} takes a constant offset");
            }
            [_, _, default] if default.exists(varies)? => {}
            _ => return Ok(PlannerResult::Original(raw)),
        }
        let name = window_call(raw.clone()).schema_name().to_string();
        let default = raw.args.swap_remove(2);
        let value = window_call(raw.clone());
        if raw.null_treatment != Some(NullTreatment::IgnoreNulls) {
            raw.args[0] = lit(true);
        }
        let has_row = window_call(raw).is_not_null();
        Ok(PlannerResult::Planned(when(has_row, value).otherwise(default)?.alias(name)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WithCommonType {
    usual: Arc<WindowUDF>,
    signature: Signature,
}

fn common_type(value: &DataType, default: &DataType) -> Option<DataType> {
    match (value, default) {
        // A literal list has neither the size nor the precision of a vector.
        _ if value.is_nested() || default.is_null() => Some(value.clone()),
        (DataType::Null, _) => Some(default.clone()),
        (a, b) if a.is_floating() && b.is_decimal() || a.is_decimal() && b.is_floating() => {
            Some(DataType::Float64)
        }
        _ if default.is_string() && !value.is_string() => Some(value.clone()),
        (a, b) | (b, a) if a.is_decimal() && b.is_floating() => Some(DataType::Float64),
        _ => type_union_resolution(&[value.clone(), default.clone()]),
    }
}

impl WindowUDFImpl for WithCommonType {
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [_] | [_, _] => Ok(types.to_vec()),
            [value, offset, default] => {
                let common = common_type(value, default).ok_or_else(|| {
                    let [value, default] = [value, default].map(sql_name);
                    plan_datafusion_err!("{} cannot mix {value} and {default}", self.name())
                })?;
                Ok(vec![common.clone(), offset.clone(), common])
            }
            _ => plan_err!("{} takes a value, and then an offset and a default", self.name()),
        }
    }

    fn name(&self) -> &str {
        self.usual.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn expressions(&self, call: ExpressionArgs) -> Vec<PhysicalExprRef> {
        self.usual.expressions(call)
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        self.usual.partition_evaluator_factory(call)
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.usual.field(call)
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        self.usual.reverse_expr()
    }

    fn limit_effect(&self, arguments: &[PhysicalExprRef]) -> LimitEffect {
        self.usual.inner().limit_effect(arguments)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.usual.documentation()
    }
}
