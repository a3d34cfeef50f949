//! MERGE. One query joins the source to the table, picks each row's clause and computes its values.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use core_db::{Column, NewRows, Table};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, UInt64Type};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{
    self, JoinConstraint, JoinOperator, MergeAction, MergeClauseKind, MergeInsertKind,
    visit_expressions,
};

use super::update::{Assignments, Search};
use crate::exprs::syntax;
use crate::planner::{Names, bind};
use crate::sources::POSITION_COLUMN;
use crate::statements::fit::Fit;
use crate::statements::load::{load, plan_rows_shown_as};
use crate::statements::target::Target;
use crate::statements::{Outcome, WriteContext, columns, defaults};
use crate::types::OrFail;

/// A column that is NULL where the join has found no row of the source.
const IN_SOURCE: &str = "row of the source";

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Update,
    Insert,
    Delete,
}

struct Clause {
    action: Action,
    /// The table's columns that it gives values.
    targets: Vec<usize>,
    /// The columns of the query that hold those.
    values: Range<usize>,
}

impl WriteContext<'_> {
    pub async fn merge(&mut self, with: Option<ast::With>, merge: ast::Merge) -> Result<Outcome> {
        let mut target = self.target_in(&merge.table, with)?;
        let returning = match &merge.output {
            Some(ast::OutputClause::Returning { select_items, .. }) => Some(select_items.clone()),
            _ => None,
        };
        if !merge.clauses.is_empty() {
            let (clauses, decided) = target.decide(merge).await?;
            target.carry_out(&clauses, &decided).await?;
        }
        self.conclude(target, returning).await
    }
}

impl Target {
    /// A row for each change: the values of all clauses, the number of its own, and the stored row's position.
    async fn decide(&mut self, merge: ast::Merge) -> Result<(Vec<Clause>, Table)> {
        let has = |kind| merge.clauses.iter().any(|it| kind_of(it) == kind);
        let (keeps_source, keeps_table) =
            (has(MergeClauseKind::NotMatched), has(MergeClauseKind::NotMatchedBySource));
        let conditions = merge.clauses.iter().map(|it| self.condition(it, keeps_table));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let number = syntax::case(conditions.into_iter().zip((0..).map(syntax::number)));

        let (mut clauses, mut values, mut written, mut columns) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (at, clause) in merge.clauses.iter().enumerate() {
            let (action, (targets, own)) = self.action(&clause.action, &merge.source).await?;
            written.extend(own.iter().map(ToString::to_string));
            // A value is computed only for the rows of its clause, as it may fail on others.
            let is_own = syntax::equal(number.clone(), syntax::number(at));
            values.extend(own.into_iter().map(|value| syntax::case([(is_own.clone(), value)])));
            columns.extend(
                targets.iter().map(|&at| columns::unconstrained(&self.table.columns()[at].field)),
            );
            clauses.push(Clause {
                action,
                values: values.len() - targets.len()..values.len(),
                targets,
            });
        }
        values.push(number.clone());
        columns.extend([
            Column::from(Arc::new(Field::new("clause", DataType::UInt64, true))),
            columns::of_positions(),
        ]);

        let on = JoinConstraint::On(*merge.on);
        let join_operator = match (keeps_source, keeps_table) {
            (false, false) => JoinOperator::Inner(on),
            (true, false) => JoinOperator::LeftOuter(on),
            (false, true) => JoinOperator::RightOuter(on),
            (true, true) => JoinOperator::FullOuter(on),
        };
        let mut joins = Vec::from_iter(keeps_table.then(source_marker).transpose()?);
        joins.push(ast::Join { relation: self.relation()?, global: false, join_operator });
        let tables = vec![ast::TableWithJoins { relation: merge.source, joins }];
        let search = Search {
            tables,
            condition: Some(ast::Expr::IsNotNull(number.into())),
            ..Search::default()
        };
        let (mut state, query) = (self.state.clone(), search.select(values, self)?);
        let fit = Fit::of_all(&state, &columns).await?;
        let plan = plan_rows_shown_as(&mut state, &fit, &written, query).await?;
        Ok((clauses, load(&self.store, state, &fit, plan).await?.into_table().or_fail()?))
    }

    /// When `clause` applies, unless an earlier one does.
    fn condition(&self, clause: &ast::MergeClause, has_marker: bool) -> Result<ast::Expr> {
        let is_volatile = |part: &ast::Expr| match part {
            ast::Expr::Function(call)
                if let Some(it) = self.state.scalar_functions().get(&syntax::name_of(call))
                    && it.signature().volatility == Volatility::Volatile =>
            {
                ControlFlow::Break(it.name().to_owned())
            }
            _ => ControlFlow::Continue(()),
        };
        if let ControlFlow::Break(name) = visit_expressions(&clause.predicate, is_volatile) {
            return plan_err!(
                "the condition of a WHEN cannot call {name}(); compute it in the source"
            );
        }
        let [stored, source] = [POSITION_COLUMN, IN_SOURCE]
            .map(|it| Box::new(ast::Expr::Identifier(syntax::quoted(it))));
        let tests = match kind_of(clause) {
            MergeClauseKind::Matched if has_marker => {
                vec![ast::Expr::IsNotNull(stored), ast::Expr::IsNotNull(source)]
            }
            MergeClauseKind::Matched => vec![ast::Expr::IsNotNull(stored)],
            MergeClauseKind::NotMatchedBySource => vec![ast::Expr::IsNull(source)],
            _ => vec![ast::Expr::IsNull(stored)],
        };
        Ok(syntax::all_of(tests.into_iter().chain(clause.predicate.clone()))
            .unwrap_or_else(syntax::null))
    }

    async fn action(
        &self,
        action: &MergeAction,
        source: &ast::TableFactor,
    ) -> Result<(Action, Assignments)> {
        let insert = match action {
            MergeAction::Delete { .. } => return Ok((Action::Delete, Default::default())),
            MergeAction::Update(it) if it.assignments.is_empty() => {
                return Ok((Action::Update, self.all_of(source).await?));
            }
            MergeAction::Update(it) => {
                return Ok((Action::Update, self.assignments(it.assignments.clone())?));
            }
            MergeAction::Insert(insert) => insert,
        };
        let values = match &insert.kind {
            MergeInsertKind::Row => return Ok((Action::Insert, self.all_of(source).await?)),
            MergeInsertKind::Values(values) => match &values.rows[..] {
                [] => return Ok((Action::Insert, Default::default())),
                [row] => &row.content,
                _ => return plan_err!("the INSERT of a MERGE takes one row of values"),
            },
        };
        let names = insert
            .columns
            .iter()
            .map(|it| self.state.column_name(it))
            .collect::<Result<Vec<_>>>()?;
        let targets = self.given_columns(&names)?;
        if values.len() != targets.len() {
            return plan_err!("{} values were given for {} columns", values.len(), targets.len());
        }
        let meant = |(value, &at): (&ast::Expr, &usize)| {
            defaults::meant_for(value.clone(), &self.table.columns()[at])
        };
        let values = values.iter().zip(&targets).map(meant).collect::<Result<_>>()?;
        Ok((Action::Insert, (targets, values)))
    }

    /// Each column of `source`, for the table's column that it stands for.
    async fn all_of(&self, source: &ast::TableFactor) -> Result<Assignments> {
        let Some(alias) = syntax::qualifier(source) else {
            return plan_err!("give the source of the MERGE an alias, or list the columns");
        };
        let mut query = syntax::select_all(source.clone())?;
        query.with.clone_from(&self.with);
        let plan = bind::plan_syntax(&self.state, ast::Statement::Query(query)).await?;
        let names = Vec::from_iter(plan.schema().fields().iter().map(|field| field.name().clone()));
        let values = names.iter().map(|name| syntax::column(alias, syntax::quoted(name))).collect();
        Ok((self.columns_for(&names, self.given_columns(&[])?, true)?, values))
    }

    async fn carry_out(&mut self, clauses: &[Clause], decided: &Table) -> Result<()> {
        let position_column = decided.columns().len() - 1;
        let (mut rows, mut positions) =
            (vec![Vec::new(); clauses.len()], vec![Vec::new(); clauses.len()]);
        for (segment, start) in decided.segments().iter().zip(decided.starts()) {
            let column =
                |at: usize| segment.chunks()[at].values().map(|it| it.as_primitive::<UInt64Type>());
            let (numbers, stored) =
                (column(position_column - 1).or_fail()?, column(position_column).or_fail()?);
            for (row, (&number, position)) in (start..).zip(numbers.values().iter().zip(stored)) {
                rows[number as usize].push(row);
                positions[number as usize].extend(position.map(|it| it as usize));
            }
        }
        let mut changed = positions.concat();
        changed.sort_unstable();
        if changed.windows(2).any(|pair| pair[0] == pair[1]) {
            return exec_err!(
                "several rows of the source match one row of table {}, which MERGE cannot change twice",
                self.name
            );
        }

        for ((clause, rows), positions) in clauses.iter().zip(rows).zip(positions) {
            let mut read = Vec::from_iter(clause.values.clone());
            let fit = match clause.action {
                Action::Delete => {
                    self.delete(positions);
                    continue;
                }
                Action::Insert => {
                    Fit::new(&self.state, self.table.columns(), clause.targets.clone()).await?
                }
                Action::Update => {
                    read.push(position_column);
                    self.fit_for_update(&clause.targets).await?
                }
            };
            let mut fitted = NewRows::new(&self.store, fit.schema.clone());
            for piece in decided.pieces(&read, &rows) {
                fitted.push(&fit.apply(&piece.or_fail()?)?).or_fail()?;
            }
            match clause.action {
                Action::Update => self.update(&clause.targets, fitted)?,
                _ => self.insert(fitted)?,
            }
        }
        Ok(())
    }
}

fn kind_of(clause: &ast::MergeClause) -> MergeClauseKind {
    match clause.clause_kind {
        MergeClauseKind::NotMatchedByTarget => MergeClauseKind::NotMatched,
        other => other,
    }
}

fn source_marker() -> Result<ast::Join> {
    let marker = ast::SelectItem::ExprWithAlias {
        expr: syntax::number(1),
        alias: syntax::quoted(IN_SOURCE),
    };
    let subquery = syntax::select_items(vec![marker], Vec::new(), None)?;
    let alias = Some(syntax::table_alias(IN_SOURCE));
    let relation = ast::TableFactor::Derived { lateral: false, subquery, alias, sample: None };
    Ok(ast::Join {
        relation,
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    })
}
