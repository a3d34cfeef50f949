use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::{JoinProduct, Side};
use crate::operators::join_product::{JoinProductSpec, SideSpec};
use crate::operators::{Fallback, OperatorExec};
use crate::planner::compiler::Compiler;

impl JoinProduct {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let side = |Side { input, join_keys, group_keys, factors }: &Side| -> Result<_> {
            let compile = |exprs| compiler.bind_all(exprs, input.schema());
            Ok(SideSpec {
                join_keys: compile(join_keys)?,
                group_keys: compile(group_keys)?,
                factors: compile(factors)?,
            })
        };
        let sides = [side(&self.sides[0])?, side(&self.sides[1])?];
        let spec = JoinProductSpec { sides, outputs: self.outputs.clone(), fallback };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
