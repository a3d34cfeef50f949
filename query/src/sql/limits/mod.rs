//! How large a statement may be. Past these limits, planning would overflow the stack or never end.
//!
//! Each is checked before the first step that it protects: on the tokens, on the syntax tree, or
//! on the plan.

mod plans;
mod stack;
mod tokens;
mod tree;

pub(crate) use self::plans::{PlanLimits, check_plan};
pub(crate) use self::stack::Stack;
pub(super) use self::tokens::check_tokens;
pub(super) use self::tree::{Expansion, Repetition};
use crate::exprs::syntax::DEEPEST_NESTING;

const LONGEST_CHAIN: usize = 1000;
const MOST_SET_OPERATIONS: usize = 5000;
/// The parser counts a subquery as two levels.
pub(super) const PARSER_DEPTH: usize = 2 * DEEPEST_NESTING + 8;
/// Joins, subqueries, CTEs and set operations, each of which reads the one before.
const MOST_STAGES: usize = 256;
/// With a CTE counted at each of its uses.
const MOST_TABLES: usize = 20_000;
