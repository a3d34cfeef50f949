use datafusion::logical_expr::{Expr, LogicalPlan};

/// Makes a lowered node part of logical plans.
///
/// It has a field `schema`, and the methods `children`, `description` and `slots`. The last gives
/// the children, in the same order, and every expression, so that subqueries in them are planned.
macro_rules! logical_node {
    ($Node:ident) => {
        impl PartialOrd for $Node {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                (self == other).then_some(std::cmp::Ordering::Equal)
            }
        }

        impl datafusion::logical_expr::UserDefinedLogicalNodeCore for $Node {
            fn name(&self) -> &str {
                stringify!($Node)
            }

            fn inputs(&self) -> Vec<&LogicalPlan> {
                self.children()
            }

            fn schema(&self) -> &DFSchemaRef {
                &self.schema
            }

            fn expressions(&self) -> Vec<Expr> {
                self.clone().slots().1.into_iter().map(std::mem::take).collect()
            }

            fn fmt_for_explain(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}: {}", stringify!($Node), self.description())
            }

            fn with_exprs_and_inputs(
                &self,
                exprs: Vec<Expr>,
                inputs: Vec<LogicalPlan>,
            ) -> datafusion::common::Result<Self> {
                let mut node = self.clone();
                let (plans, own) = node.slots();
                plans.into_iter().zip(inputs).for_each(|(slot, input)| *slot = input);
                own.into_iter().zip(exprs).for_each(|(slot, expr)| *slot = expr);
                Ok(node)
            }
        }
    };
}
pub(crate) use logical_node;

/// The node of `plan`, if it is an `N`.
pub(crate) fn as_node<N: 'static>(plan: &LogicalPlan) -> Option<&N> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    extension.node.as_any().downcast_ref()
}

/// The children and the expressions of a node, to be replaced.
pub(crate) type Slots<'a> = (Vec<&'a mut LogicalPlan>, Vec<&'a mut Expr>);
