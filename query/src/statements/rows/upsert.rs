//! `ON CONFLICT`, `OR REPLACE` and `OR IGNORE`.
//!
//! The index of keys finds the rows that collide. DO UPDATE is then an UPDATE of just those.

use std::ops::ControlFlow;
use std::sync::Arc;

use core_db::{Column, Constraint, Table};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, ConflictTarget, Ident, OnConflictAction, visit_expressions_mut,
};

use super::update::{Assignments, Search};
use crate::exprs::syntax;
use crate::planner::Names;
use crate::sources::keys::{self, Keys};
use crate::statements::columns;
use crate::statements::enforce::{key_values, shown};
use crate::statements::stage::{show, stage};
use crate::statements::target::{TARGET, Target};
use crate::types::OrFail;

const EXCLUDED: &str = "excluded";

pub(super) enum Resolution {
    /// Leaves out each row that collides on one of these keys.
    Skip(Vec<Constraint>),
    Update {
        key: Constraint,
        set: Assignments,
        condition: Option<Box<ast::Expr>>,
    },
}

impl Target {
    /// What `insert` wants done with a row whose key is taken. It gives values for the columns `given`.
    pub(super) fn resolution(
        &self,
        insert: &ast::Insert,
        given: &[usize],
    ) -> Result<Option<Resolution>> {
        Ok(Some(match (&insert.on, insert.or) {
            (Some(ast::OnInsert::OnConflict(clause)), _) => {
                let keys = self.arbiters(clause.conflict_target.as_ref())?;
                let OnConflictAction::DoUpdate(update) = &clause.action else {
                    return Ok(Some(Resolution::Skip(keys)));
                };
                let (key, mut set) =
                    (self.only(keys)?, self.assignments(update.assignments.clone())?);
                let mut condition = update.selection.clone().map(Box::new);
                set.1
                    .iter_mut()
                    .chain(condition.as_deref_mut())
                    .for_each(|it| self.rename_excluded(it));
                Resolution::Update { key, set, condition }
            }
            (_, Some(ast::SqliteOnConflict::Replace)) => {
                let key = self.only(self.arbiters(None)?)?;
                let value = |&at: &usize| {
                    ast::Expr::Identifier(excluded(self.table.schema().field(at).name()))
                };
                let mut targets =
                    Vec::from_iter(given.iter().copied().filter(|at| !key.columns.contains(at)));
                if targets.is_empty() {
                    targets.clone_from(&key.columns);
                }
                let values = targets.iter().map(value).collect();
                Resolution::Update { key, set: (targets, values), condition: None }
            }
            (_, Some(_)) => Resolution::Skip(self.arbiters(None)?),
            _ => return Ok(None),
        }))
    }

    /// The keys whose conflicts are to be resolved.
    fn arbiters(&self, wanted: Option<&ConflictTarget>) -> Result<Vec<Constraint>> {
        let mut keys = self.table.keys().cloned();
        let (found, shown) = match wanted {
            None => return Ok(keys.collect()),
            Some(ConflictTarget::Columns(names)) => {
                let names = Vec::from_iter(names.iter().map(|name| self.state.identifier(name)));
                let columns = columns::positions(self.table.columns(), &names)?;
                let is_same = |key: &Constraint| {
                    key.columns.len() == columns.len()
                        && columns.iter().all(|it| key.columns.contains(it))
                };
                (keys.find(is_same), format!("on ({})", names.join(", ")))
            }
            Some(ConflictTarget::OnConstraint(name)) => {
                let name = self.state.column_name(name)?;
                (keys.find(|key| key.name == name), format!("called {name:?}"))
            }
        };
        match found {
            Some(key) => Ok(vec![key]),
            None => plan_err!("table {} has no PRIMARY KEY or UNIQUE key {shown}", self.name),
        }
    }

    fn only(&self, mut keys: Vec<Constraint>) -> Result<Constraint> {
        match (keys.pop(), keys.is_empty()) {
            (Some(key), true) => Ok(key),
            (Some(_), false) => plan_err!(
                "table {} has several keys; name one, as in ON CONFLICT (id) DO UPDATE",
                self.name
            ),
            (None, _) => {
                plan_err!("table {} has no PRIMARY KEY or UNIQUE key to find a row by", self.name)
            }
        }
    }

    /// Makes `excluded.x` one name, so that a bare `x` can only be the stored row's.
    fn rename_excluded(&self, expr: &mut ast::Expr) {
        let is_excluded = |name: &Ident| name.value.eq_ignore_ascii_case(EXCLUDED);
        let renamed = |name: &Ident| excluded(&self.state.identifier(name));
        let _ = visit_expressions_mut(expr, |part| {
            match part {
                ast::Expr::CompoundIdentifier(parts)
                    if parts.len() > 1 && is_excluded(&parts[0]) =>
                {
                    let name = renamed(&parts[1]);
                    parts.splice(..2, [name]);
                    if let [only] = &parts[..] {
                        *part = ast::Expr::Identifier(only.clone());
                    }
                }
                ast::Expr::CompoundFieldAccess { root, access_chain }
                    if matches!(&**root, ast::Expr::Identifier(it) if is_excluded(it))
                        && let Some(AccessExpr::Dot(ast::Expr::Identifier(name))) =
                            access_chain.first() =>
                {
                    **root = ast::Expr::Identifier(renamed(name));
                    access_chain.remove(0);
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
    }

    /// Adds those of `rows` that collide with none, and resolves the others.
    pub(super) async fn upsert(&mut self, rows: Table, resolution: Resolution) -> Result<()> {
        let accepted = match resolution {
            _ if rows.rows() == 0 => return Ok(()),
            Resolution::Skip(keys) => self.without_collisions(&rows, &keys)?,
            Resolution::Update { key, set, condition } => {
                self.update_collisions(&rows, &key, set, condition.map(|it| *it)).await?
            }
        };
        let (mut added, all) = (self.new_rows(), Vec::from_iter(0..rows.columns().len()));
        rows.pieces(&all, &accepted).try_for_each(|piece| added.push(&piece?)).or_fail()?;
        self.insert(added)
    }

    /// The rows that collide with no stored row, and with no earlier one that is kept.
    fn without_collisions(&self, rows: &Table, keys: &[Constraint]) -> Result<Vec<usize>> {
        // For each key: the first row with each row's value, and whether that value is taken.
        let mut values = Vec::new();
        for key in keys {
            let own = Keys::new(&key_values(rows, &key.columns)?)?;
            let (mut first, mut is_taken) = (Vec::from_iter(0..own.len()), vec![false; own.len()]);
            own.repeats(&self.engine.memory)?
                .into_iter()
                .for_each(|(row, earlier)| first[row] = earlier);
            keys::find(&self.engine, &self.before, &key.columns, &own)?
                .into_iter()
                .for_each(|(row, _)| is_taken[row] = true);
            values.push((first, is_taken));
        }
        let accept = |&row: &usize| {
            let is_free = values.iter().all(|(first, is_taken)| !is_taken[first[row]]);
            values.iter_mut().for_each(|(first, is_taken)| is_taken[first[row]] |= is_free);
            is_free
        };
        Ok((0..rows.rows()).filter(accept).collect())
    }

    /// Updates the stored rows that have the keys of `rows`, and gives the rows that met none.
    async fn update_collisions(
        &mut self,
        rows: &Table,
        key: &Constraint,
        set: Assignments,
        condition: Option<ast::Expr>,
    ) -> Result<Vec<usize>> {
        let values = key_values(rows, &key.columns)?;
        let own = Keys::new(&values)?;
        if let Some(&(row, _)) = own.repeats(&self.engine.memory)?.first() {
            let value = shown(rows, &key.columns, &values, row)?;
            return exec_err!(
                "the statement has the key {value} twice, and cannot change one row twice"
            );
        }
        let (mut colliding, mut stored): (Vec<_>, Vec<_>) =
            keys::find(&self.engine, &self.before, &key.columns, &own)?.into_iter().unzip();
        colliding.sort_unstable();
        stored.sort_unstable();

        // It runs even for no rows, so that a mistake in it shows before the first conflict does.
        let mut state = self.state.clone();
        let old = Arc::new(
            stage(&mut state, TARGET, self.before.with_only_rows(&stored)).with_positions(),
        );
        let new = Arc::new(stage(
            &mut state,
            EXCLUDED,
            self.as_excluded(rows.with_only_rows(&colliding))?,
        ));
        let tables = [
            show(&mut state, TARGET, old, self.alias.clone())?,
            show(&mut state, EXCLUDED, new, syntax::quoted("rows to insert"))?,
        ];
        let meet = |&at: &usize| {
            let name = rows.schema().field(at).name();
            syntax::equal(
                syntax::column(&self.alias, syntax::quoted(name)),
                ast::Expr::Identifier(excluded(name)),
            )
        };
        let condition = syntax::all_of(key.columns.iter().map(meet).chain(condition));
        let search =
            Search { tables: tables.map(syntax::alone).into(), condition, ..Search::default() };
        let (columns, values) = self.new_values(&state, set, search, None).await?;
        self.update(&columns, values)?;
        Ok((0..rows.rows()).filter(|row| colliding.binary_search(row).is_err()).collect())
    }

    fn as_excluded(&self, rows: Table) -> Result<Table> {
        (0..rows.columns().len()).try_fold(rows, |rows, at| {
            let field = rows.schema().field(at);
            let renamed =
                Column::from(Arc::new(field.clone().with_name(excluded(field.name()).value)));
            rows.with_definition(&self.store, at, renamed).or_fail()
        })
    }
}

fn excluded(column: &str) -> Ident {
    syntax::quoted(format!("{EXCLUDED}.{column}"))
}
