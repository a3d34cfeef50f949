//! Arrow's `take` counts the elements of fixed-size lists in 32 bits. Past 2³² of them it gives
//! another row's list. Our own operators use `types::take`; this guards DataFusion's joins.
//!
//! <https://github.com/apache/arrow-rs/issues/11059>

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};

use super::Plan;
use crate::types::most_rows_of;

/// How many rows `operator` can take from, in one partition of its `input`.
///
/// A hash join's vectors are no longer fixed-size lists by then, unless they are its keys.
pub(crate) fn most_rows(operator: &Plan, input: usize) -> usize {
    match input == 0 && (operator.is::<HashJoinExec>() || operator.is::<NestedLoopJoinExec>()) {
        true => most_rows_of(&DataType::Struct(operator.children()[0].schema().fields().clone())),
        false => usize::MAX,
    }
}

pub(crate) fn check_rows(rows: usize, most_rows: usize) -> Result<()> {
    if rows > most_rows {
        return exec_err!(
            "one side of this join is past the limit of 2³² elements in a column of vectors"
        );
    }
    Ok(())
}
