//! The graph functions: table functions that take relations and named arguments.
//!
//! Each call becomes one node of the plan, whose children are its relations.

mod analytics;
mod arguments;
mod edges;
mod execute;
mod gcn;
mod model;
mod neighbourhoods;
mod numbering;
mod planner;
mod relations;
mod signatures;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub use self::gcn::Progress;
pub(crate) use self::gcn::ProgressLog;
pub(crate) use self::planner::{GraphPlanner, expand_table_names};
use self::signatures::Function;
pub(crate) use self::signatures::{MANUAL, names};
use crate::lowering::node::{Slots, logical_node};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct GraphFunction {
    function: Function,
    /// The edges, and then any nodes and any model. Each has only the columns that are read.
    relations: Vec<LogicalPlan>,
    /// The other arguments that were given. None names a column.
    scalars: Vec<(&'static str, Expr)>,
    schema: DFSchemaRef,
}

logical_node!(GraphFunction);

impl GraphFunction {
    fn children(&self) -> Vec<&LogicalPlan> {
        self.relations.iter().collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        (
            self.relations.iter_mut().collect(),
            self.scalars.iter_mut().map(|(_, value)| value).collect(),
        )
    }

    fn description(&self) -> String {
        let scalars: Vec<_> =
            self.scalars.iter().map(|(name, value)| format!("{name} => {value}")).collect();
        format!("{}({})", self.function.name(), scalars.join(", "))
    }
}
