//! The clauses of a call, which depend on the kind of function.

use datafusion::common::{Result, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments, NullTreatment,
};

use super::{refuse_and_advise, refuse_clauses};
use crate::exprs::syntax::name_of;

/// The window functions that pick a row's value, and so can pass over NULLs.
const PICKING: [&str; 5] = ["lag", "lead", "first_value", "last_value", "nth_value"];

pub(crate) fn call(call: &Function, functions: &dyn FunctionRegistry) -> Result<()> {
    let Function {
        name: written,
        uses_odbc_syntax: _,
        parameters,
        args,
        filter,
        null_treatment,
        over,
        within_group,
    } = call;
    if *parameters != FunctionArguments::None {
        return plan_err!("{written} takes one list of arguments, not two");
    }
    let (is_distinct, arguments, clauses) = match args {
        FunctionArguments::None => (false, &[][..], &[][..]),
        FunctionArguments::Subquery(_) => {
            let advice = "write (SELECT array_agg(… ORDER BY …) FROM …)";
            return refuse_and_advise(format_args!("{written}(SELECT …)"), advice);
        }
        FunctionArguments::List(FunctionArgumentList { duplicate_treatment, args, clauses }) => {
            (*duplicate_treatment == Some(DuplicateTreatment::Distinct), &args[..], &clauses[..])
        }
    };
    if let Some(star) = arguments.iter().find(|argument| is_star(argument)) {
        let is_bare = matches!(arguments, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        if !is_bare || is_distinct || name_of(call) != "count" {
            return plan_err!("{written} cannot take {star} here; only count(*) has a star");
        }
    }
    let (mut nulls, mut order_by) = (*null_treatment, &[][..]);
    for clause in clauses {
        match clause {
            FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
            FunctionArgumentClause::OrderBy(keys) => order_by = keys,
            other => return refuse_clauses(&name_of(call), &[(true, &other.to_string())]),
        }
    }
    let of_aggregates = [
        (is_distinct, "DISTINCT"),
        (!order_by.is_empty(), "ORDER BY"),
        (!within_group.is_empty(), "WITHIN GROUP"),
        (filter.is_some(), "FILTER"),
    ];
    let of_nulls = [
        (nulls == Some(NullTreatment::RespectNulls), "RESPECT NULLS"),
        (nulls == Some(NullTreatment::IgnoreNulls), "IGNORE NULLS"),
    ];
    if over.is_none() && of_aggregates.iter().chain(&of_nulls).all(|(is_present, _)| !is_present) {
        return Ok(());
    }

    let name = name_of(call);
    let is_picking = PICKING.contains(&name.as_str());
    let is_scalar = functions.udf(&name).is_ok()
        || functions.higher_order_function(&name).is_ok()
        || matches!(name.as_str(), "unnest" | "unnest_outer" | "make_map");
    match functions.udaf(&name) {
        _ if is_scalar => {
            let clauses = [&of_aggregates[..], &of_nulls, &[(over.is_some(), "OVER")]].concat();
            refuse_clauses(&format!("the scalar function {name}"), &clauses)
        }
        Ok(aggregate) if !(is_picking && over.is_some()) => {
            // DataFusion would put the sort key in the place of the first argument.
            let has_other_key = aggregate.supports_within_group_clause()
                && matches!((arguments, order_by),
                    ([FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), _, ..], [key, ..])
                        if *value != key.expr);
            let keeps_nulls = of_nulls[0].0 && !aggregate.supports_null_handling_clause();
            let clauses = [
                (is_distinct && ignores_distinct(aggregate.name()), "DISTINCT"),
                (has_other_key, "ORDER BY anything but its first argument"),
                (keeps_nulls, "RESPECT NULLS"),
            ];
            refuse_clauses(&name, &clauses)
        }
        _ if functions.udwf(&name).is_ok() => {
            refuse_clauses(&name, &of_aggregates)?;
            refuse_clauses(&name, if is_picking { &[] } else { &of_nulls })
        }
        _ => Ok(()),
    }
}

fn is_star(argument: &FunctionArg) -> bool {
    let (FunctionArg::Named { name: _, arg, operator: _ }
    | FunctionArg::ExprNamed { name: _, arg, operator: _ }
    | FunctionArg::Unnamed(arg)) = argument;
    !matches!(arg, FunctionArgExpr::Expr(_))
}

/// Whether DataFusion's aggregate counts a repeated value again, whatever the call says.
fn ignores_distinct(aggregate: &str) -> bool {
    aggregate.starts_with("regr_")
        || matches!(
            aggregate,
            "corr" | "mode" | "covar_pop" | "covar_samp" | "nth_value" | "approx_percentile_cont"
        )
}
