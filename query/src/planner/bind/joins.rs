//! Joins, with the keys that USING and NATURAL merge.

use std::sync::Arc;

use datafusion::common::{Column, Result, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::Binder;
use super::scope::{Name, Relation, Scope, find};
use super::subqueries::subquery;
use crate::compat::values::unify;
use crate::exprs::build::{Build, holds, named, one_row};
use crate::exprs::syntax::in_any_case;
use crate::sql::Nearest;

impl Binder<'_> {
    pub(super) fn source(&mut self, items: Vec<ast::TableWithJoins>) -> Result<Relation> {
        let mut items = items.into_iter();
        let Some(first) = items.next() else { return one_row().map(Relation::of) };
        let first = self.joined(first, &[])?;
        items.try_fold(first, |left, item| {
            let relation = match item.joins.is_empty() {
                true => item.relation,
                false => TableFactor::NestedJoin { table_with_joins: Box::new(item), alias: None },
            };
            let join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
            self.join(left, ast::Join { relation, global: false, join_operator }, &[])
        })
    }

    pub(super) fn joined(
        &mut self,
        item: ast::TableWithJoins,
        before: &[&Relation],
    ) -> Result<Relation> {
        let first = self.table(item.relation, before)?;
        item.joins.into_iter().try_fold(first, |left, join| self.join(left, join, before))
    }

    pub(super) fn join(
        &mut self,
        left: Relation,
        mut join: ast::Join,
        before: &[&Relation],
    ) -> Result<Relation> {
        let (kind, mut constraint) = parts(&mut join)?;
        // Each row is joined with its own list, for which no join is needed.
        if let (JoinType::Inner, JoinConstraint::None, []) = (kind, &constraint, before)
            && let Some(lists) = self.as_lists(&join.relation)?
        {
            return self.beside_each_row(left, lists);
        }
        // A schema cannot hold a bare `id` beside `t.id`, nor any column twice.
        let mut left = self.with_tables(left)?;
        let right = self.table(join.relation, &[before, &[&left]].concat())?;
        let clause = if let JoinConstraint::On(it) = &constraint { Nearest::of(it) } else { None };
        let mut right = self.apart_from(&left, right)?;
        if let Some(clause) = clause {
            (right, constraint) = (self.nearest(clause, kind, &left, right)?, JoinConstraint::None);
        }
        let is_dependent = right.is_lateral
            && crate::planner::subqueries::outer_columns(&right.plan)
                .iter()
                .any(|it| holds(left.plan.schema(), it));
        if is_dependent
            && !matches!(
                kind,
                JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
            )
        {
            return plan_err!("the right side of a RIGHT or FULL join cannot refer to the left");
        }

        let keys = self.keys(&constraint, &left.names, &right.names)?;
        let both = Arc::new(left.plan.schema().join(right.plan.schema())?);
        let alike = |a: &Column, b: &Column| {
            let [mut a, mut b] = [a, b].map(|it| Expr::Column(it.clone()));
            unify(vec![&mut a, &mut b], &both);
            [a, b]
        };
        let mut on: Vec<_> = keys.iter().map(|(a, b)| alike(a, b)).map(|[a, b]| a.eq(b)).collect();
        if let JoinConstraint::On(condition) = constraint {
            let schema = both.clone();
            let scope =
                Scope { names: [&left.names[..], &right.names].concat(), schema, ..Scope::empty() };
            on.push(self.within([scope], |binder| binder.row_expr(condition, "ON"))?);
        }
        if is_dependent {
            right.plan = LogicalPlan::Subquery(subquery(right.plan));
        }
        let mut plan = left.plan.join(kind, right.plan, on)?;
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => right.names.clear(),
            JoinType::RightSemi | JoinType::RightAnti => left.names.clear(),
            _ => {
                for (a, b) in &keys {
                    let mut key = if kind == JoinType::Right { b.clone() } else { a.clone() };
                    if kind == JoinType::Full {
                        key.relation = Some(self.fresh("using").into());
                        let either = coalesce(alike(a, b).into());
                        plan = plan.extend([named(either, &key)])?;
                    }
                    hide(&mut right.names, b);
                    let position = hide(&mut left.names, a);
                    left.names
                        .insert(position, Name { table: None, column: key, needs_table: false });
                }
            }
        }
        let names = [left.names, right.names].concat();
        Ok(Relation { plan, names, is_lateral: left.is_lateral || right.is_lateral })
    }

    pub(super) fn with_tables(&mut self, relation: Relation) -> Result<Relation> {
        let is_bare = |name: &Name| name.column.relation.is_none();
        if relation.names.iter().any(is_bare) {
            self.set_apart(relation, is_bare)
        } else {
            Ok(relation)
        }
    }

    fn apart_from(&mut self, left: &Relation, right: Relation) -> Result<Relation> {
        if left.plan.schema().join(right.plan.schema()).is_ok() {
            return Ok(right);
        }
        let mut tables = right.names.iter().filter_map(|name| name.table.as_ref());
        match tables.find(|&table| left.names.iter().any(|name| name.table.as_ref() == Some(table)))
        {
            Some(table) => plan_err!("{table} stands twice in FROM; give one of them an alias"),
            None => self.set_apart(right, |_| true),
        }
    }

    /// The pairs of columns that USING or NATURAL joins on.
    fn keys(
        &self,
        constraint: &JoinConstraint,
        left: &[Name],
        right: &[Name],
    ) -> Result<Vec<(Column, Column)>> {
        let mut names = Vec::new();
        match constraint {
            JoinConstraint::Using(written) => {
                for name in written {
                    let [ast::ObjectNamePart::Identifier(name)] = &name.0[..] else {
                        return plan_err!("USING takes bare column names, not {name}");
                    };
                    let name = self.name(name);
                    if names.contains(&name) {
                        return plan_err!("USING names {name} twice");
                    }
                    names.push(name);
                }
            }
            JoinConstraint::Natural => {
                for Name { column, .. } in left.iter().filter(|name| !name.needs_table) {
                    let known =
                        right.iter().filter(|it| !it.needs_table).map(|it| &*it.column.name);
                    let is_shared = find(right, None, &column.name)?.is_some()
                        || in_any_case(known, &column.name).is_some();
                    names.extend(is_shared.then(|| column.name.clone()));
                }
            }
            JoinConstraint::On(_) | JoinConstraint::None => {}
        }
        let key = |names: &[Name], name: &str, side| {
            let other_case =
                in_any_case(names.iter().map(|it| &*it.column.name), name).unwrap_or(name);
            match find(names, None, name)?
                .map_or_else(|| find(names, None, other_case), |it| Ok(Some(it)))?
            {
                Some(column) => Ok(column.clone()),
                None => plan_err!("the {side} side of the join has no column {name} for USING"),
            }
        };
        names
            .iter()
            .map(|name| Ok((key(left, name, "left")?, key(right, name, "right")?)))
            .collect()
    }
}

/// Takes a key from `*` and from bare names, and says where it stood.
fn hide(names: &mut [Name], key: &Column) -> usize {
    let position =
        names.iter().position(|name| name.column == *key && !name.needs_table).unwrap_or(0);
    names[position].needs_table = true;
    position
}

fn parts(join: &mut ast::Join) -> Result<(JoinType, JoinConstraint)> {
    use JoinOperator as J;
    if let (J::CrossApply | J::OuterApply, TableFactor::Derived { lateral, .. }) =
        (&join.join_operator, &mut join.relation)
    {
        *lateral = true;
    }
    Ok(match join.join_operator.clone() {
        J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
        J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
        J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
        J::FullOuter(on) => (JoinType::Full, on),
        J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
        J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
        J::RightSemi(on) => (JoinType::RightSemi, on),
        J::RightAnti(on) => (JoinType::RightAnti, on),
        J::CrossApply => (JoinType::Inner, JoinConstraint::None),
        J::OuterApply => (JoinType::Left, JoinConstraint::None),
        _ => return plan_err!("this kind of join is not supported: {join}"),
    })
}
