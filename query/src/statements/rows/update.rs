//! UPDATE, DELETE and TRUNCATE.
//!
//! The rows to change are found by an ordinary SELECT of their positions, so a condition means
//! exactly what it would in a query.

use std::sync::Arc;

use core_db::{Name, NewRows};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;

use crate::exprs::syntax;
use crate::planner::{Names, bind};
use crate::sources::POSITION_COLUMN;
use crate::sql::refuse_clauses;
use crate::statements::fit::Fit;
use crate::statements::kept_plan::{self, Planned};
use crate::statements::load::{load_planned, plan_rows};
use crate::statements::target::Target;
use crate::statements::{KeptPlan, Outcome, WriteContext, columns, defaults};

/// The clauses that choose the rows.
#[derive(Default)]
pub(super) struct Search {
    /// The table to change comes first.
    pub tables: Vec<ast::TableWithJoins>,
    pub condition: Option<ast::Expr>,
    pub order_by: Vec<ast::OrderByExpr>,
    pub limit: Option<ast::Expr>,
}

/// The position of each column that a SET names, and its value.
pub(super) type Assignments = (Vec<usize>, Vec<ast::Expr>);

impl WriteContext<'_> {
    pub async fn delete(
        &mut self,
        with: Option<ast::With>,
        delete: ast::Delete,
    ) -> Result<Outcome> {
        let (ast::FromTable::WithFromKeyword(mut tables)
        | ast::FromTable::WithoutKeyword(mut tables)) = delete.from;
        tables.extend(delete.using.into_iter().flatten());
        let mut search = Search {
            tables,
            condition: delete.selection,
            order_by: delete.order_by,
            limit: delete.limit,
        };
        let mut target = self.aim(&mut search, with)?;
        if let (Search { tables, condition: None, limit: None, .. }, None) =
            (&search, &delete.returning)
            && tables.len() == 1
        {
            return Outcome::written(self.empty(target.name)?);
        }

        let query = ast::Statement::Query(search.select(Vec::new(), &target)?);
        let bind = async |state: &mut SessionState| bind::plan_syntax(state, query).await;
        let mut found =
            match kept_plan::start(self.kept_plan.take(), &target.name, &target.state, bind).await?
            {
                Planned::Running(rows) => rows,
                Planned::Once(once) => DataFrame::new(once.0, once.1).execute_stream().await?,
            };
        let mut positions = Vec::new();
        while let Some(batch) = found.try_next().await? {
            let batch = batch.column(0).as_primitive::<UInt64Type>();
            positions.extend(batch.values().iter().map(|&position| position as usize));
        }
        positions.sort_unstable();
        positions.dedup();
        target.delete(positions);
        self.conclude(target, delete.returning).await
    }

    pub async fn update(
        &mut self,
        with: Option<ast::With>,
        update: ast::Update,
    ) -> Result<Outcome> {
        let mut tables = vec![update.table];
        if let Some(
            ast::UpdateTableFromKind::BeforeSet(others)
            | ast::UpdateTableFromKind::AfterSet(others),
        ) = update.from
        {
            tables.extend(others);
        }
        let mut search = Search {
            tables,
            condition: update.selection,
            order_by: update.order_by,
            limit: update.limit,
        };
        let mut target = self.aim(&mut search, with)?;
        let set = target.assignments(update.assignments)?;
        let (columns, values) =
            target.new_values(&target.state, set, search, self.kept_plan.take()).await?;
        target.update(&columns, values)?;
        self.conclude(target, update.returning).await
    }

    pub fn truncate(&mut self, truncate: ast::Truncate) -> Result<usize> {
        let mut count = 0;
        for target in &truncate.table_names {
            let name = self.state.table_name(&target.name)?;
            if !truncate.if_exists || self.snapshot.get(&name).is_some() {
                count += self.empty(name)?;
            }
        }
        Ok(count)
    }

    fn empty(&mut self, name: Name) -> Result<usize> {
        let table = self.table(&name)?;
        self.put_indexed(name, table.emptied(), &|_| table.rows())?;
        Ok(table.rows())
    }

    /// Puts the table to change, with its rows' positions, in place of its name.
    fn aim(&self, search: &mut Search, with: Option<ast::With>) -> Result<Target> {
        let is_limited_join = search.tables.len() > 1 && search.limit.is_some();
        let orders_by_position =
            search.order_by.iter().any(|key| matches!(key.expr, ast::Expr::Value(_)));
        refuse_clauses(
            "a change",
            &[
                (is_limited_join, "both other tables and LIMIT"),
                (orders_by_position, "ORDER BY a number"),
            ],
        )?;
        let Some(first) = search.tables.first_mut().filter(|it| it.joins.is_empty()) else {
            return plan_err!("name one table to change, and join others with FROM or USING");
        };
        let mut target = self.target_in(&first.relation, with)?;
        first.relation = target.relation()?;
        Ok(target)
    }
}

impl Target {
    /// What [`Self::update`] takes, for the rows that `search` finds.
    pub(super) async fn new_values(
        &self,
        state: &SessionState,
        (targets, values): Assignments,
        search: Search,
        kept: Option<KeptPlan>,
    ) -> Result<(Vec<usize>, NewRows)> {
        let fit = self.fit_for_update(&targets).await?;
        let bind = async |state: &mut _| plan_rows(state, &fit, search.select(values, self)?).await;
        let query = kept_plan::start(kept, &self.name, state, bind).await?;
        Ok((targets, load_planned(&self.store, &fit, query).await?))
    }

    /// For rows with new values of the columns `targets`, and then a position.
    pub async fn fit_for_update(&self, targets: &[usize]) -> Result<Arc<Fit>> {
        let columns = targets.iter().map(|&at| self.table.columns()[at].clone());
        Fit::of_all(&self.state, &Vec::from_iter(columns.chain([columns::of_positions()]))).await
    }

    pub(super) fn assignments(&self, set: Vec<ast::Assignment>) -> Result<Assignments> {
        let (names, values) = names_and_values(&self.state, set)?;
        let targets = columns::positions(self.table.columns(), &names)?;
        let meant =
            |(value, &at): (_, &usize)| defaults::meant_for(value, &self.table.columns()[at]);
        let values = values.into_iter().zip(&targets).map(meant).collect::<Result<_>>()?;
        Ok((targets, values))
    }
}

impl Search {
    /// The query for `values`, and then the position, of each row that is found.
    pub fn select(self, mut values: Vec<ast::Expr>, target: &Target) -> Result<Box<ast::Query>> {
        values.push(ast::Expr::Identifier(syntax::quoted(POSITION_COLUMN)));
        let mut query = syntax::select(values, self.tables, self.condition)?;
        query.with.clone_from(&target.with);
        query.order_by = (!self.order_by.is_empty()).then_some(ast::OrderBy {
            kind: ast::OrderByKind::Expressions(self.order_by),
            interpolate: None,
        });
        query.limit_clause = self.limit.map(|limit| ast::LimitClause::LimitOffset {
            limit: Some(limit),
            offset: None,
            limit_by: Vec::new(),
        });
        Ok(query)
    }
}

/// The columns and the values of a SET clause.
fn names_and_values(
    state: &SessionState,
    set: Vec<ast::Assignment>,
) -> Result<(Vec<String>, Vec<ast::Expr>)> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for ast::Assignment { target, value } in set {
        match (target, value) {
            (ast::AssignmentTarget::ColumnName(name), value) => {
                names.push(name);
                values.push(value);
            }
            (ast::AssignmentTarget::Tuple(left), ast::Expr::Tuple(right))
                if left.len() == right.len() =>
            {
                names.extend(left);
                values.extend(right);
            }
            (ast::AssignmentTarget::Tuple(left), ast::Expr::Subquery(row)) => {
                values.extend(bind::values_of_row(&row, left.len()));
                names.extend(left);
            }
            (target, _) => {
                return plan_err!(
                    "SET {target} needs a list or a subquery with a value for each column"
                );
            }
        }
    }
    Ok((names.iter().map(|name| state.column_name(name)).collect::<Result<_>>()?, values))
}
