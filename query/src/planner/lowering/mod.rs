//! Rules that replace parts of a plan with kernels, without changing its answer.
//!
//! They run once, on the optimised logical plan, just before physical planning: any earlier and
//! their nodes would block DataFusion's pushdowns. The device is chosen later still, at execution.

mod flat;
mod inspect;
pub(crate) mod node;
mod partition_totals;
mod planned_input;
pub(super) mod positions;
mod random_sums;
mod remark;
mod search;
mod statistics;
mod sum_product;
mod tensor;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::flat::{Flat, below_steps};
pub(crate) use self::inspect::{has_subqueries, is_call_to, is_exact_key};
use self::partition_totals::PartitionTotals;
pub(crate) use self::planned_input::PlannedInput;
pub(crate) use self::remark::Remark;
pub(super) use self::search::{Ranking, has_distance};
use super::compiler::Compiler;
use crate::exprs::any_node;
use crate::exprs::build::extension;
use crate::operators::Fallback;
use crate::sources::SegmentScanExec;

pub(super) fn lower(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_explained = matches!(plan, LogicalPlan::Explain(_));
    // A search starts at the top of what reads its result, to learn which columns are needed.
    let has_distance = search::has_distance(&plan);
    let plan = plan.transform_down_with_subqueries(|plan| {
        match has_distance.then(|| search::recognise(&plan)).transpose()? {
            Some(Recognition::Match(rebuilt)) => Ok(Transformed::yes(rebuilt)),
            _ => Ok(Transformed::no(plan)),
        }
    });
    let plan = plan.data()?.transform_up_with_subqueries(|plan| {
        if let Some(statistics) = statistics::recognise(&plan)? {
            return Ok(Transformed::yes(extension(statistics)));
        } else if let Some(totals) = partition_totals::recognise(&plan)? {
            return Ok(Transformed::yes(extension(totals)));
        } else if let Some(sums) = random_sums::recognise(&plan)? {
            return Ok(Transformed::yes(extension(sums)));
        } else if matches!(&plan, LogicalPlan::Aggregate(it) if random_sums::has_cells(&it.input)) {
            return Ok(Transformed::no(plan));
        }
        let plan = if has_distance { search::name_leaders(plan)?.data } else { plan };
        let mut found = sum_product::recognise(&plan)?.map(extension);
        if matches!(found, Recognition::Unrelated) && is_explained && has_distance {
            found = search::near_miss(&plan)?;
        }
        Ok(match found {
            Recognition::Match(lowered) => Transformed::yes(lowered),
            Recognition::NearMiss(reason) if is_explained => {
                Transformed::yes(Remark::not_lowered(plan, reason))
            }
            _ => Transformed::no(plan),
        })
    });
    tensor::lower(plan.data()?, is_explained)
}

/// Whether `lowered` may fail on a row that the plain plan never evaluates, with no fallback of its own.
pub(super) fn is_eager(lowered: &LogicalPlan) -> bool {
    any_node(lowered, |it| {
        node::as_node::<search::AllPairs>(it).is_some_and(|it| it.is_eager)
            || node::as_node::<random_sums::RandomSums>(it).is_some()
    })
}

/// What a rule makes of a plan.
enum Recognition<Node> {
    Match(Node),
    /// The user may have expected a kernel, and EXPLAIN says why there is none.
    NearMiss(&'static str),
    Unrelated,
}

impl<Node> Recognition<Node> {
    fn map<Other>(self, change: impl FnOnce(Node) -> Other) -> Recognition<Other> {
        match self {
            Self::Match(node) => Recognition::Match(change(node)),
            Self::NearMiss(reason) => Recognition::NearMiss(reason),
            Self::Unrelated => Recognition::Unrelated,
        }
    }

    fn try_map<Other>(
        self,
        change: impl FnOnce(Node) -> Result<Other>,
    ) -> Result<Recognition<Other>> {
        Ok(match self {
            Self::Match(node) => Recognition::Match(change(node)?),
            Self::NearMiss(reason) => Recognition::NearMiss(reason),
            Self::Unrelated => Recognition::Unrelated,
        })
    }
}

/// The operator for `node`, if it is one of these rules'.
pub(super) fn plan_lowered(
    node: &dyn UserDefinedLogicalNode,
    inputs: &[Arc<dyn ExecutionPlan>],
    compiler: &Compiler<'_>,
    fallback: Fallback,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let node = node.as_any();
    if node.is::<Remark>() {
        return Ok(Some(inputs[0].clone()));
    }
    let inputs = &Vec::from_iter(inputs.iter().map(SegmentScanExec::for_operator));
    let plan = if let Some(program) = node.downcast_ref::<tensor::Tensor>() {
        program.plan(inputs, compiler, fallback)
    } else if let Some(search) = node.downcast_ref::<search::AllPairs>() {
        search.plan(inputs, compiler)
    } else if let Some(sums) = node.downcast_ref::<search::PairSums>() {
        sums.plan(inputs, compiler, fallback)
    } else if let Some(product) = node.downcast_ref::<sum_product::SumProduct>() {
        product.plan(
            &Vec::from_iter(inputs.iter().map(SegmentScanExec::with_steps)),
            compiler,
            fallback,
        )
    } else if let Some(sums) = node.downcast_ref::<random_sums::RandomSums>() {
        sums.plan(inputs, compiler)
    } else if let Some(totals) = node.downcast_ref::<PartitionTotals>() {
        totals.plan(inputs, compiler, fallback)
    } else if let Some(statistics) = node.downcast_ref::<statistics::Statistics>() {
        statistics.plan(inputs, compiler, fallback)
    } else {
        return Ok(None);
    };
    plan.map(Some)
}

/// The plan that `node` replaced, if it falls back on that.
pub(super) fn replaced_by(node: &dyn UserDefinedLogicalNode) -> Option<&LogicalPlan> {
    let node = node.as_any();
    node.downcast_ref::<sum_product::SumProduct>()
        .map(|it| &it.plain)
        .or_else(|| Some(&node.downcast_ref::<statistics::Statistics>()?.plain))
        .or_else(|| Some(&node.downcast_ref::<search::PairSums>()?.plain))
        .or_else(|| Some(&node.downcast_ref::<PartitionTotals>()?.plain))
        .or_else(|| node.downcast_ref::<tensor::Tensor>()?.plain.as_deref())
}
