//! A call by a function's other name, such as `pow` or `ifnull`, gets an alias that spells out its
//! arguments with their own aliases. So names and planning time double with each level.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/sql/src/expr/function.rs>, `verbose_alias`

use datafusion::execution::FunctionRegistry;
use datafusion::sql::sqlparser::ast::Function;

use crate::exprs::syntax::{name_of, quoted};

/// The outer calls stay as they were written, because columns are named after them.
const LEVELS_KEPT: usize = 3;

/// How many calls enclose a walk of the syntax tree.
#[derive(Default)]
pub(crate) struct NestedAliases(usize);

impl NestedAliases {
    pub fn enter(&mut self, call: &mut Function, functions: &dyn FunctionRegistry) {
        self.0 += 1;
        if self.0 <= LEVELS_KEPT {
            return;
        }
        let written = name_of(call);
        let name = match functions.udf(&written) {
            Ok(function) => Ok(function.name().to_owned()),
            Err(_) => functions.higher_order_function(&written).map(|it| it.name().to_owned()),
        };
        if let Some(name) = name.ok().filter(|name| *name != written) {
            call.name = quoted(name).into();
        }
    }

    pub fn leave(&mut self) {
        self.0 -= 1;
    }
}
