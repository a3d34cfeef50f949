use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Result};
use datafusion::physical_plan::ExecutionPlan;

use super::{Attention, PRODUCT_COLUMN};
use crate::operators::{AttentionSpec, Fallback, OperatorExec};
use crate::planner::compiler::Compiler;

impl Attention {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let product = DFSchema::from_unqualified_fields(
            vec![Field::new(PRODUCT_COLUMN, DataType::Float64, true)].into(),
            Default::default(),
        )?;
        let visible = self
            .edges
            .schema()
            .join(self.ends[0].input.schema())?
            .join(self.ends[1].input.schema())?
            .join(&product)?;
        let keys = self.ends.iter().map(|end| {
            Ok([
                compiler.bind_all(&end.edge_keys, self.edges.schema())?,
                compiler.bind_all(&end.keys, end.input.schema())?,
            ])
        });
        let spec = AttentionSpec {
            keys: keys.collect::<Result<_>>()?,
            vectors: self.ends.each_ref().map(|end| end.vector),
            value: self.value,
            score: compiler.bind(&self.score, &visible)?,
            groups: compiler.bind_all(&self.groups, &visible)?,
            fallback,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
