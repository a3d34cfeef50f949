//! EXCEPT ALL and INTERSECT ALL ignore how often a row occurs, and neither they nor their DISTINCT
//! forms give the type common to both sides: <https://github.com/apache/datafusion/issues/12956>.
//!
//! Here the rows of both sides are grouped together and counted.

use datafusion::common::{Column, NullHandling, Result, ScalarValue, UnnestOptions};
use datafusion::functions::core::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_nested::expr_fn::range;
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{Expr, LogicalPlan, col, lit};

use super::values::union;
use crate::exprs::build::{Build, as_exprs, by_position};

pub(crate) fn intersect(
    left: LogicalPlan,
    right: LogicalPlan,
    keeps_repeats: bool,
) -> Result<LogicalPlan> {
    let copies = |left, right| least(vec![left, right]);
    by_counts(left, right, keeps_repeats, copies)
}

pub(crate) fn except(
    left: LogicalPlan,
    right: LogicalPlan,
    keeps_repeats: bool,
) -> Result<LogicalPlan> {
    let copies =
        |left: Expr, right: Expr| if keeps_repeats { left - right } else { lit(1_i64) - right };
    by_counts(left, right, keeps_repeats, copies)
}

/// `copies` says how often a row comes out, from how often it is on each side.
fn by_counts(
    left: LogicalPlan,
    right: LogicalPlan,
    keeps_repeats: bool,
    copies: impl Fn(Expr, Expr) -> Expr,
) -> Result<LogicalPlan> {
    let names = left.columns();
    let values = by_position(names.len());
    let tagged = |side: LogicalPlan, is_left: bool| {
        let tag = |is_set: bool| lit(ScalarValue::Boolean(is_set.then_some(true)));
        side.rename(&values)?.extend([tag(is_left).alias("left"), tag(!is_left).alias("right")])
    };
    let counts = vec![count(col("left")).alias("lefts"), count(col("right")).alias("rights")];
    let groups = union(vec![tagged(left, true)?, tagged(right, false)?])?
        .aggregate(as_exprs(&values), counts)?;
    let copies = copies(col("lefts"), col("rights"));
    let mut rows = groups.filter([copies.clone().gt(lit(0_i64))])?;
    if keeps_repeats {
        let each = rows.extend([range(lit(0_i64), copies, lit(1_i64)).alias("copy")])?;
        let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
        rows = unnest_with_options(each, vec![Column::from_name("copy")], options)?;
    }
    rows.rename(&names)
}
