use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::SumProduct;
use crate::exprs::build::extension;
use crate::operators::sum_product::{Factor, SumProductSpec, Table, Total};
use crate::operators::{Fallback, Lineage, OperatorExec};
use crate::planner::compiler::Compiler;

impl SumProduct {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let bind = |expr, table: usize| compiler.bind(expr, self.inputs[table].schema());
        let mut tables = Vec::new();
        for (at, Table { filters, keys, may_be_sampled }) in self.tables.iter().enumerate() {
            let keys = keys.iter().map(|(variable, key)| Ok((*variable, bind(key, at)?)));
            tables.push(Table {
                filters: compiler.bind_all(filters, self.inputs[at].schema())?,
                keys: keys.collect::<Result<_>>()?,
                may_be_sampled: *may_be_sampled,
            });
        }
        let mut totals = Vec::new();
        for Total { function, factors, limits } in &self.totals {
            let factors = factors.iter().map(|it| {
                let Factor { table, ref value, is_divisor, is_distributed } = *it;
                Ok(Factor { table, value: bind(value, table)?, is_divisor, is_distributed })
            });
            let factors = factors.collect::<Result<_>>()?;
            totals.push(Total { function: *function, factors, limits: limits.clone() });
        }
        let own = extension(self.clone());
        let spec = SumProductSpec {
            tables,
            group_keys: self.group_keys.clone(),
            conditions: compiler.bind_all(&self.conditions, &self.schema)?,
            totals,
            lineage: Lineage::of(&[&own], |node| std::ptr::eq(node, &own)),
            fallback,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
