//! Table functions that take relations and named arguments.
//!
//! Each call becomes one node of the plan, whose children are its relations.

mod columns;
mod compile;
mod edges;
mod gradient;
mod planner;
mod relations;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::gradient::Gradient;
pub(crate) use self::planner::{TableFunctionPlanner, expand_table_names, name_by_equals_sign};
use super::lowering::node::{Slots, logical_node};
use crate::functions::table_functions::Function;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TableFunction {
    pub function: Function,
    /// In the order of `RELATIONS`. Each has only the columns that are read.
    relations: Vec<LogicalPlan>,
    /// How many of them, from the first, what is kept between calls is built of.
    graph_inputs: usize,
    /// The other arguments that were given. None names a column.
    pub scalars: Vec<(&'static str, Expr)>,
    pub schema: DFSchemaRef,
}

logical_node!(TableFunction);

impl TableFunction {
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
