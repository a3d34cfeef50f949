use std::fmt;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

/// A line in EXPLAIN's logical plan that says why the node below it was not lowered.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct NearMiss {
    pub input: LogicalPlan,
    pub reason: &'static str,
}

impl UserDefinedLogicalNodeCore for NearMiss {
    fn name(&self) -> &str {
        "NotLowered"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NotLowered: {}", self.reason)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), reason: self.reason })
    }
}
