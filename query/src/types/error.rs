use datafusion::common::{DataFusionError, Result};

/// Turns the errors of the crates below into DataFusion's.
pub(crate) trait OrFail<T> {
    fn or_fail(self) -> Result<T>;
}

impl<T> OrFail<T> for compute_bridge::Result<T> {
    fn or_fail(self) -> Result<T> {
        use compute_bridge::Error::{Invalid, TooLarge};
        self.map_err(|cause| match cause {
            Invalid(text) | TooLarge(text) => DataFusionError::Execution(text),
            other => DataFusionError::External(Box::new(other)),
        })
    }
}

impl<T> OrFail<T> for core_db::Result<T> {
    fn or_fail(self) -> Result<T> {
        self.map_err(|cause| match cause {
            core_db::Error::Rows(cause) => cause.into(),
            other => DataFusionError::External(Box::new(other)),
        })
    }
}
