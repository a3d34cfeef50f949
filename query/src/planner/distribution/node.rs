//! The logical node that stands for a fragment.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::{ConfigEntry, ConfigOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::operators::gather::{Fragment, GatherSpec, Split};
use crate::operators::{Fallback, OperatorExec, Plan};
use crate::planner::compiler::Compiler;
use crate::planner::lowering::lower;
use crate::planner::lowering::node::{Slots, logical_node};
use crate::runtime::Settings;

#[derive(Debug, Clone)]
pub(in crate::planner) struct Gather {
    pub(super) fragment: Arc<Fragment>,
    pub(super) inputs: Vec<LogicalPlan>,
    pub(super) arguments: Vec<Expr>,
    pub(super) description: String,
    pub(super) schema: DFSchemaRef,
    /// The fragment as one process would run it, with all that it reads.
    pub plain: Arc<LogicalPlan>,
}

logical_node!(Gather);

impl Gather {
    fn children(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        (self.inputs.iter_mut().collect(), self.arguments.iter_mut().collect())
    }

    fn description(&self) -> &str {
        &self.description
    }

    pub fn plan(
        &self,
        inputs: &[Plan],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Plan> {
        let spec = GatherSpec {
            fragment: self.fragment.clone(),
            arguments: compiler.bind_all(&self.arguments, &DFSchema::empty())?,
            settings: shared_settings(compiler.session.config_options()),
            fallback,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}

impl PartialEq for Gather {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.fragment, &other.fragment)
            && (&self.inputs, &self.arguments) == (&other.inputs, &other.arguments)
    }
}

impl Eq for Gather {}

impl Hash for Gather {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fragment.plan.hash(state);
    }
}

/// For EXPLAIN. With the fragment's `plan`, it goes on to each of the nodes that a worker runs, from the top.
pub(super) fn describe(
    fragment: &Fragment,
    key: Option<&Column>,
    plan: Option<LogicalPlan>,
    session: &dyn Session,
) -> Result<String> {
    let (options, mut nodes) = (session.config_options(), Vec::new());
    let split = match (&fragment.split, key) {
        (Split::Rows(table), _) => format!("rows of {}", table.last()),
        (_, Some(key)) => format!("values of {key}"),
        _ => "row groups".into(),
    };
    let text = format!("workers={}, split={split}", Settings::workers(options).len());
    let Some(plan) = plan else { return Ok(text) };
    if Settings::lowering(options) { lower(plan)? } else { plan }.apply(|node| {
        let is_shown = !matches!(node, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_));
        nodes.extend(is_shown.then(|| node.display().to_string()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(format!("{text}, each runs [{}]", nodes.join("; ")))
}

/// Whether a worker takes this setting from the coordinator. Its threads and budgets are its own.
pub(crate) fn is_shared_setting(name: &str) -> bool {
    const OWN: [&str; 4] = [
        "target_partitions",
        "planning_concurrency",
        "sort_spill_reservation_bytes",
        "enable_round_robin_repartition",
    ];
    match name.strip_prefix("datafusion.execution.").or(name.strip_prefix("datafusion.optimizer."))
    {
        Some(rest) => !OWN.contains(&rest),
        None => ["compute.device", "compute.lowering", "compute.recall"].contains(&name),
    }
}

/// Those that were changed. `auto` leaves the device to the worker.
fn shared_settings(options: &ConfigOptions) -> BTreeMap<String, String> {
    let pairs = |options: &ConfigOptions| {
        options
            .entries()
            .into_iter()
            .filter_map(|ConfigEntry { key, value, .. }| Some((key, value?)))
    };
    let usual = BTreeMap::from_iter(pairs(&ConfigOptions::default()));
    let is_sent = |(name, value): &(String, String)| {
        is_shared_setting(name) && usual.get(name) != Some(value) && value != "auto"
    };
    pairs(options).filter(is_sent).collect()
}
