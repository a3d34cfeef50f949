//! A filter that sinks through a physical plan finds its columns by their bare names. Where two share
//! one, as in a self-join, it tests the wrong column.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/filter_pushdown.rs>, `FilterRemapper`

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::{Fence, Plan, Stops};

/// DataFusion's rule. The fences stand only while it runs, as they would hinder the others.
#[derive(Debug)]
pub(crate) struct FilterPushdown(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for FilterPushdown {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let fenced = plan.transform_up(|operator| {
            let inputs = operator.children().into_iter().map(|it| it.schema());
            Ok(match repeats_a_name(inputs) || repeats_a_name([operator.schema()]) {
                true => Transformed::yes(Fence::against(Stops::FiltersForNow, operator)),
                false => Transformed::no(operator),
            })
        })?;
        let plan = self.0.optimize(fenced.data, options)?;
        if !fenced.transformed {
            return Ok(plan);
        }
        let remove = |operator: Plan| match operator.downcast_ref::<Fence>() {
            Some(it) if it.stops == Stops::FiltersForNow => Ok(Transformed::yes(it.input.clone())),
            _ => Ok(Transformed::no(operator)),
        };
        plan.transform_up(remove).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

fn repeats_a_name(schemas: impl IntoIterator<Item = SchemaRef>) -> bool {
    let (schemas, mut seen) = (Vec::from_iter(schemas), HashSet::new());
    schemas.iter().flat_map(|it| it.fields()).any(|field| !seen.insert(field.name()))
}
