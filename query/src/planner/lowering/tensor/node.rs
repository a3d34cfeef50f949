//! The logical node of a tensor program.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, expr_vec_fmt};

use super::formula::is_formula;
use super::reduction::Summarising;
use crate::exprs::{any_part, as_call};
use crate::functions::GemmFunction;
use crate::operators::tensor::{Frame, Source};
use crate::planner::lowering::node::{Slots, logical_node};

/// A projection or a GROUP BY, over an input that has references in place of some vectors.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::planner::lowering) struct Tensor {
    pub(super) id: usize,
    pub(super) input: Arc<LogicalPlan>,
    /// For each column of the input that holds references, what they refer to.
    pub(super) sources: Vec<Option<Source>>,
    /// The columns of the input, with the types that references stand for.
    pub(super) columns: DFSchemaRef,
    /// With a GROUP BY, how many of the outputs are its keys.
    pub(super) keys: Option<usize>,
    /// With this it is a window instead, whose other keys are the columns that it passes on.
    pub(super) frame: Option<Frame>,
    pub(super) outputs: Vec<(Expr, Delivery)>,
    pub(super) schema: DFSchemaRef,
    /// The plan that it replaces, with all the nodes that defer to it.
    pub plain: Option<Arc<LogicalPlan>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Delivery {
    Values,
    /// A column of references, passed on.
    References,
    /// References to its own rows. A node above computes the values.
    Deferred,
}

logical_node!(Tensor);

impl Tensor {
    pub(super) fn at(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub(super) fn source_of(&self, expr: &Expr) -> Option<&Source> {
        self.sources[self.columns.maybe_index_of_column(expr.try_as_col()?)?].as_ref()
    }

    fn summaries(&self) -> impl Iterator<Item = Summarising<'_>> {
        self.outputs.iter().filter_map(|(expr, _)| Summarising::of(expr, &self.columns))
    }

    /// Whether it computes a summary itself, which may then fail.
    pub(super) fn checks_summaries(&self) -> bool {
        self.summaries().any(|it| !it.is_deferred())
    }

    /// Whether a node below it holds its rows whole, and so may need a fallback.
    pub(super) fn has_deferred_input(&self) -> bool {
        let defers = |node: &Self| {
            node.checks_summaries() || node.outputs.iter().any(|(_, it)| *it == Delivery::Deferred)
        };
        let mut found = false;
        let _ = self.input.apply(|plan| {
            let node = Self::at(plan);
            found |= node.is_some_and(defers);
            // What lies below another fallback is that one's to take over.
            Ok(if node.is_some_and(|it| it.plain.is_some()) {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            })
        });
        found
    }

    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn slots(&mut self) -> Slots<'_> {
        (
            vec![Arc::make_mut(&mut self.input)],
            self.outputs.iter_mut().map(|(expr, _)| expr).collect(),
        )
    }

    pub(super) fn description(&self) -> String {
        let (keys, outputs) = self.outputs.split_at(self.keys.unwrap_or(0));
        let list = |name: &str, exprs: Vec<&Expr>| {
            (!exprs.is_empty()).then(|| format!("{name}=[{}]", expr_vec_fmt!(exprs)))
        };
        let delivered = |wanted: Delivery| {
            let is_shown = |expr: &&Expr| {
                wanted == Delivery::Deferred
                    || expr.try_as_col().is_none()
                    || self.source_of(expr).is_some()
            };
            outputs.iter().filter(|it| it.1 == wanted).map(|it| &it.0).filter(is_shown).collect()
        };
        let columns = Vec::from_iter(self.columns.columns().into_iter().map(Expr::Column));
        let parts = [
            Some(format!("kernel={}", self.kernels().join(" + "))),
            self.frame.as_ref().map(|it| format!("rows={:?}", it.offsets)),
            list(
                if self.frame.is_some() { "keys" } else { "group_by" },
                keys.iter().map(|it| &it.0).collect(),
            ),
            list("computes", delivered(Delivery::Values)),
            list("defers", delivered(Delivery::Deferred)),
            list(
                "by_reference",
                columns.iter().filter(|it| self.source_of(it).is_some()).collect(),
            ),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    fn kernels(&self) -> Vec<&'static str> {
        let has = |is_wanted: &dyn Fn(&Expr) -> bool| {
            self.outputs.iter().any(|(expr, _)| any_part(expr, is_wanted))
        };
        let is_product = |part: &Expr| as_call::<GemmFunction>(part).is_some();
        let is_map = |part: &Expr| !is_product(part) && is_formula(part, &self.columns);
        match (self.keys, has(&is_product), has(&is_map)) {
            (Some(_), ..) if self.summaries().next().is_some() => vec!["group_gram"],
            (Some(_), ..) => vec!["spmm"],
            (_, true, true) => vec!["gemm", "map"],
            (_, true, false) => vec!["gemm"],
            (_, false, true) => vec!["map"],
            _ => vec!["gather"],
        }
    }
}
