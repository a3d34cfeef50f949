use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::physical_plan::ExecutionPlan;

use super::GraphFunction;
use super::planner::id_type;
use crate::exprs::Attached;
use crate::operators::graphs::GraphFunctionSpec;
use crate::operators::{Lineage, OperatorExec};
use crate::planner::compiler::Compiler;

impl GraphFunction {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scalars = self
            .scalars
            .iter()
            .map(|(name, value)| Ok((name.to_string(), compiler.bind(value, &DFSchema::empty())?)));
        let spec = GraphFunctionSpec {
            function: self.function,
            scalars: scalars.collect::<Result<_>>()?,
            id_type: Attached(id_type(self.function, &self.relations)?),
            lineage: Lineage::of(&Vec::from_iter(self.relations.iter().take(2)), |_| false),
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
