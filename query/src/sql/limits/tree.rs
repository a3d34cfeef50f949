//! Counts, during a walk of the syntax tree, what planning would make of it.

use std::collections::HashSet;
use std::ptr;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectNamePart, Query, Select, SetExpr, TableFactor, Value,
};

use super::{MOST_STAGES, MOST_TABLES};
use crate::exprs::syntax::{name_of, normalized};

/// The size of a query, with a copy of each CTE wherever it is used.
#[derive(Debug, Clone, Copy, Default)]
struct Size {
    tables: usize,
    stages: usize,
}

#[derive(Default)]
struct OpenQuery {
    /// The stages of the query itself.
    own_stages: usize,
    joins: usize,
    /// The sum of the tables, and the most stages, of what it reads.
    inputs: Size,
    /// The CTEs that the walk has yet to leave, last first.
    pending: Vec<(*const Query, String)>,
    defined: Vec<(String, Size)>,
}

/// The queries that enclose the walk, outermost first.
#[derive(Default)]
pub(crate) struct Expansion(Vec<OpenQuery>);

impl Expansion {
    pub fn enter_query(&mut self, query: &Query) -> Result<()> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables).rev();
        let own_stages = height(&query.body) + query.pipe_operators.len();
        self.0.push(OpenQuery {
            own_stages,
            pending: ctes.map(|cte| (&raw const *cte.query, normalized(&cte.alias.name))).collect(),
            ..OpenQuery::default()
        });
        check(Size { tables: 0, stages: own_stages })
    }

    pub fn enter_select(&mut self, select: &Select) {
        let tables: usize = select.from.iter().map(|item| 1 + item.joins.len()).sum();
        if let Some(open) = self.0.last_mut() {
            open.joins = open.joins.max(tables.saturating_sub(1));
        }
    }

    pub fn enter_relation(&mut self, relation: &TableFactor) {
        let size = match relation {
            TableFactor::Table { name, args: None, .. } => match &name.0[..] {
                [ObjectNamePart::Identifier(name)] => self.size_of_cte(name),
                _ => None,
            },
            TableFactor::NestedJoin { table_with_joins, .. } => {
                if let Some(open) = self.0.last_mut() {
                    open.joins += table_with_joins.joins.len();
                }
                return;
            }
            TableFactor::Derived { .. } => return,
            _ => None,
        };
        self.read(size.unwrap_or(Size { tables: 1, stages: 0 }));
    }

    pub fn leave_query(&mut self, query: &Query) -> Result<()> {
        let OpenQuery { own_stages, joins, inputs, .. } = self.0.pop().unwrap_or_default();
        let size =
            Size { tables: inputs.tables.max(1), stages: own_stages + joins + inputs.stages };
        if let Some(outer) = self.0.last_mut()
            && let Some((_, name)) = outer.pending.pop_if(|(cte, _)| ptr::eq(*cte, query))
        {
            outer.defined.push((name, size));
        } else {
            self.read(size);
        }
        check(size)
    }

    fn size_of_cte(&self, name: &Ident) -> Option<Size> {
        let name = normalized(name);
        let mut defined = self.0.iter().flat_map(|open| &open.defined);
        defined.rfind(|(known, _)| *known == name).map(|&(_, size)| size)
    }

    fn read(&mut self, size: Size) {
        if let Some(OpenQuery { inputs, .. }) = self.0.last_mut() {
            inputs.tables += size.tables;
            inputs.stages = inputs.stages.max(size.stages);
        }
    }
}

fn height(body: &SetExpr) -> usize {
    let (mut pending, mut most) = (vec![(body, 1)], 0);
    while let Some((body, depth)) = pending.pop() {
        most = depth.max(most);
        if let SetExpr::SetOperation { left, right, .. } = body {
            pending.extend([(&**left, depth + 1), (&**right, depth + 1)]);
        }
    }
    most
}

fn check(Size { tables, stages }: Size) -> Result<()> {
    if tables > MOST_TABLES {
        return plan_err!(
            "with each use of a CTE counted, the statement reads more than {MOST_TABLES} tables; store some of its steps in tables"
        );
    }
    if stages > MOST_STAGES {
        return plan_err!(
            "the statement has more than {MOST_STAGES} stages (joins, subqueries, CTEs and set operations that each read the one before); store some of them in tables"
        );
    }
    Ok(())
}

const MOST_REPETITIONS: usize = 1 << 10;

/// DataFusion plans some operands several times, and those within them several times as often.
#[derive(Default)]
pub(crate) struct Repetition(Vec<OpenExpression>);

/// The operands that are repeated, if it is not every one, and how often.
type Repeats = (Option<HashSet<*const Expr>>, usize);

struct OpenExpression {
    times: usize,
    repeats: Repeats,
}

impl Repetition {
    pub fn enter(&mut self, expr: &Expr) -> Result<()> {
        let times = self.0.last().map_or(1, |OpenExpression { times, repeats }| match repeats {
            (Some(operands), _) if !operands.contains(&ptr::from_ref(expr)) => *times,
            (_, factor) => times * factor,
        });
        if times > MOST_REPETITIONS {
            return plan_err!(
                "ANY, ALL, map or CASE is nested in itself too deeply; compute the inner part in a subquery"
            );
        }
        self.0.push(OpenExpression { times, repeats: repeats(expr) });
        Ok(())
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }
}

fn repeats(expr: &Expr) -> Repeats {
    let is_null = |expr: &&Expr| matches!(expr, Expr::Value(it) if it.value == Value::Null);
    match expr {
        // To learn whether it can be NULL, its first result and its conditions are asked again.
        Expr::Case { conditions, else_result, .. } => {
            let results = conditions.iter().map(|when| &when.result);
            let first = results.chain(else_result.as_deref()).find(|result| !is_null(result));
            let conditions = conditions.iter().map(|when| &when.condition);
            let repeated = conditions.chain(first.filter(|first| !is_case(first)));
            (Some(repeated.map(ptr::from_ref).collect()), 2)
        }
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. }
            if !matches!(**right, Expr::Subquery(_)) =>
        {
            (None, 6)
        }
        Expr::Function(call) if name_of(call) == "map" => (None, 2),
        _ => (None, 1),
    }
}

fn is_case(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_case(inner),
        other => matches!(other, Expr::Case { .. }),
    }
}
