//! The physical planner drops a repeated sort key from an aggregate's ordering but not from its
//! state, which then panics: `first_value(x ORDER BY k, k)`, and DISTINCT ON.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-aggregate/src/first_last.rs>

use datafusion::logical_expr::SortExpr;

pub(super) fn remove(keys: &mut Vec<SortExpr>) {
    let mut seen = Vec::new();
    keys.retain(|key| {
        let key = key.expr.clone().unalias_nested().data;
        let is_new = !seen.contains(&key);
        seen.push(key);
        is_new
    });
}
