use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{ExprSchemable, SortExpr};
use datafusion::physical_plan::ExecutionPlan;

use super::{NearestNeighbours, Side};
use crate::compat::values::{canonical, sort_key};
use crate::exprs::Attached;
use crate::operators::OperatorExec;
use crate::operators::search::{SearchSide, SearchSpec, SortKey};
use crate::planner::compiler::Compiler;
use crate::types::tensor::TensorType;

impl NearestNeighbours {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Side { input, vector, .. } = &self.items;
        let bind_keys = |keys: &[SortExpr], visible: &DFSchema| {
            let bind = |key: &SortExpr| {
                let expr = compiler.bind(&canonical(key.expr.clone(), visible)?.data, visible)?;
                Ok(SortKey { expr, descending: !key.asc, nulls_first: key.nulls_first })
            };
            keys.iter().map(bind).collect::<Result<_>>()
        };
        // In the very form that the sort above has them, so that DataFusion drops that sort.
        let as_sorted = |key: &SortExpr| {
            compiler
                .compile_as_is(&sort_key(key.expr.clone(), &self.schema)?, &self.schema)
                .map(Attached)
        };
        let sorted_by = self.ranking.iter().filter(|_| self.partition.is_empty()).map(as_sorted);
        let partition =
            Vec::from_iter(self.partition.iter().map(|key| key.clone().sort(true, false)));
        let found_columns =
            Vec::from_iter(0..=self.items.outputs.len() + self.queries.outputs.len());
        let spec = SearchSpec {
            items: self.items.compile(compiler)?,
            queries: self.queries.compile(compiler)?,
            function: self.function.clone(),
            order: self.order,
            k: self.k,
            ties: bind_keys(&self.ties, input.schema())?,
            partition: bind_keys(&partition, &self.schema)?,
            ranking: bind_keys(&self.ranking, &self.schema)?,
            sorted_by: sorted_by.collect::<Result<_>>()?,
            dtype: TensorType::widest(TensorType::of(&vector.get_type(input.schema())?)),
            found_schema: Attached(Arc::new(self.schema.inner().project(&found_columns)?)),
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}

impl Side {
    fn compile(&self, compiler: &Compiler<'_>) -> Result<SearchSide> {
        let visible = self.input.schema();
        Ok(SearchSide {
            filters: compiler.bind_all(&self.filters, visible)?,
            vector: compiler.bind(&self.vector, visible)?,
            key: compiler.bind_all(&self.key, visible)?.pop(),
            outputs: compiler.bind_all(&self.outputs, visible)?,
        })
    }
}
