use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::physical_plan::ExecutionPlan;

use super::TableFunction;
use super::columns::id_type;
use crate::exprs::{Attached, BoundExpr};
use crate::functions::table_functions::Function;
use crate::operators::graphs::GraphFunctionSpec;
use crate::operators::random_matrix::RandomMatrixSpec;
use crate::operators::{Bm25Spec, KMeansSpec, Lineage, OperatorExec};
use crate::planner::compiler::Compiler;
use crate::sources::SegmentScanExec;

impl TableFunction {
    pub(in crate::planner) fn bound_scalars(
        &self,
        compiler: &Compiler<'_>,
    ) -> Result<Vec<(String, BoundExpr)>> {
        self.scalars
            .iter()
            .map(|(name, value)| Ok((name.to_string(), compiler.bind(value, &DFSchema::empty())?)))
            .collect()
    }

    pub fn id_type(&self) -> Result<DataType> {
        id_type(self.function, &self.relations[..self.graph_inputs])
    }

    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (function, scalars) = (self.function, self.bound_scalars(compiler)?);
        let graph_inputs = self.graph_inputs;
        let lineage = Lineage::of(&Vec::from_iter(&self.relations[..graph_inputs]), |_| false);
        let (description, schema) = (self.description(), self.schema.inner());
        Ok(match function {
            Function::KMeans => {
                OperatorExec::plan(KMeansSpec { scalars }, description, inputs, schema)
            }
            Function::RandomMatrix => {
                OperatorExec::plan(RandomMatrixSpec { scalars }, description, inputs, schema)
            }
            Function::Bm25 => {
                let texts = [SegmentScanExec::with_steps(&inputs[0])];
                OperatorExec::plan(Bm25Spec { scalars, lineage }, description, &texts, schema)
            }
            _ => {
                let id_type = Attached(self.id_type()?);
                OperatorExec::plan(
                    GraphFunctionSpec { function, scalars, id_type, graph_inputs, lineage },
                    description,
                    inputs,
                    schema,
                )
            }
        })
    }
}
