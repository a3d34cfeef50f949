//! A nested loop join whose left input runs out of memory starts that input again, and spills it.
//! It then loses rows, or gives an outer join's unmatched rows once for each partition.
//!
//! <https://github.com/apache/datafusion/issues/22641>
//! <https://github.com/apache/datafusion/issues/24676>

use datafusion::common::DataFusionError;

/// `failure` in a form that no operator takes as a reason to spill.
pub(crate) fn as_final(failure: DataFusionError) -> DataFusionError {
    match failure.find_root() {
        DataFusionError::ResourcesExhausted(message) => DataFusionError::Execution(message.clone()),
        _ => failure,
    }
}
