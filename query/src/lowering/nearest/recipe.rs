//! The physical form of a search.

use std::sync::Arc;

use compute_bridge::{FloatType, Order};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::{SortOptions, prep_null_mask_filter};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, SortExpr};
use datafusion::physical_plan::ExecutionPlan;

use super::merge::SortKeys;
use super::{NearestNeighbours, Side};
use crate::Engine;
use crate::compat::values::canonical;
use crate::functions::Distance;
use crate::lowering::exec::{Compiler, LoweredExec};
use crate::lowering::formula::{Chosen, Formula};
use crate::tables::{ChunkRows, StoredTable};
use crate::tensor::TensorType;

#[derive(Debug)]
pub(super) struct Recipe {
    pub engine: Arc<Engine>,
    pub items: SideRecipe,
    pub queries: SideRecipe,
    pub function: Distance,
    pub order: Order,
    pub k: usize,
    pub ties: SortKeys,
    pub partition: SortKeys,
    pub ranking: SortKeys,
    /// Of the items' vectors.
    pub dtype: FloatType,
    /// If those are a stored column: where in it each batch of the input lies.
    pub stored: Option<Vec<ChunkRows>>,
    /// Without the row number.
    pub found_schema: SchemaRef,
    pub schema: SchemaRef,
}

#[derive(Debug)]
pub(super) struct SideRecipe {
    filters: Vec<Formula>,
    pub vector: Formula,
    pub key: Option<Formula>,
    pub outputs: Vec<Formula>,
}

impl NearestNeighbours {
    pub(in crate::lowering) fn plan(
        &self,
        engine: &Arc<Engine>,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Side { input, vector, .. } = &self.items;
        let schema = self.schema.inner().clone();
        let compile = |keys: &[SortExpr], visible: &DFSchema| {
            let options =
                |key: &SortExpr| SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
            let formula = |key: &SortExpr| {
                Formula::new(&canonical(key.expr.clone(), visible)?.data, visible, compiler)
            };
            keys.iter().map(|key| Ok((formula(key)?, options(key)))).collect::<Result<_>>()
        };
        let partition =
            Vec::from_iter(self.partition.iter().map(|key| key.clone().sort(true, false)));
        let found_columns =
            Vec::from_iter(0..=self.items.outputs.len() + self.queries.outputs.len());
        let stored = match (input, vector.try_as_col()) {
            (LogicalPlan::TableScan(scan), Some(column)) => {
                StoredTable::rows_read(scan, &column.name, compiler.session)?
            }
            _ => None,
        };
        let recipe = Recipe {
            engine: engine.clone(),
            items: SideRecipe::new(&self.items, compiler)?,
            queries: SideRecipe::new(&self.queries, compiler)?,
            function: self.function.clone(),
            order: self.order,
            k: self.k,
            ties: compile(&self.ties, input.schema())?,
            partition: compile(&partition, &self.schema)?,
            ranking: compile(&self.ranking, &self.schema)?,
            found_schema: Arc::new(schema.project(&found_columns)?),
            dtype: TensorType::widest(TensorType::of(&vector.get_type(input.schema())?)),
            stored,
            schema: schema.clone(),
        };
        Ok(LoweredExec::plan("NearestNeighboursExec", self.description(), recipe, inputs, schema))
    }
}

impl SideRecipe {
    fn new(side: &Side, compiler: &Compiler<'_>) -> Result<Self> {
        let visible = side.input.schema();
        Ok(Self {
            filters: Formula::all(&side.filters, visible, compiler)?,
            vector: Formula::new(&side.vector, visible, compiler)?,
            key: Formula::all(&side.key, visible, compiler)?.pop(),
            outputs: Formula::all(&side.outputs, visible, compiler)?,
        })
    }

    pub fn formulas(&self) -> impl Iterator<Item = &Formula> {
        self.filters.iter().chain([&self.vector]).chain(&self.key).chain(&self.outputs)
    }

    pub fn has_filters(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Each filter sees only the rows that passed the one before.
    pub fn passing(&self, mut chosen: Chosen) -> Result<Chosen> {
        for filter in &self.filters {
            if chosen.len() == 0 {
                break;
            }
            let verdicts = filter.on(&chosen)?;
            chosen = match verdicts.as_boolean_opt() {
                Some(verdicts) if verdicts.true_count() == chosen.len() => chosen,
                Some(verdicts) if verdicts.null_count() == 0 => {
                    chosen.only(verdicts.values().set_indices())
                }
                Some(verdicts) => {
                    chosen.only(prep_null_mask_filter(verdicts).values().set_indices())
                }
                None => chosen.only(0..0),
            };
        }
        Ok(chosen)
    }
}
