use std::fmt;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::exprs::build::extension;

/// A line in EXPLAIN's logical plan that says why the node below it was not lowered, or not distributed.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Remark {
    pub input: LogicalPlan,
    pub name: &'static str,
    pub reason: &'static str,
}

impl Remark {
    pub fn not_lowered(input: LogicalPlan, reason: &'static str) -> LogicalPlan {
        extension(Self { input, name: "NotLowered", reason })
    }
}

impl UserDefinedLogicalNodeCore for Remark {
    fn name(&self) -> &str {
        self.name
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
        write!(f, "{}: {}", self.name, self.reason)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), ..*self })
    }
}
