//! UPDATE, DELETE and TRUNCATE.
//!
//! The rows to change are found by an ordinary SELECT of their positions, so a condition means
//! exactly what it would in a query.

use std::sync::Arc;

use core_db::{Name, Table};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, UInt64Type};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;

use super::fit::Fit;
use super::load::{load, plan_rows};
use super::{WriteContext, columns, defaults};
use crate::exprs::syntax;
use crate::planner::{Names, bind};
use crate::sources::{POSITION_COLUMN, StoredTable};
use crate::sql::refuse_clauses;
use crate::types::OrFail;

const TARGET_FUNCTION: &str = "table to change";

/// The clauses that choose the rows.
struct Search {
    with: Option<ast::With>,
    /// The table to change comes first.
    tables: Vec<ast::TableWithJoins>,
    condition: Option<ast::Expr>,
    order_by: Vec<ast::OrderByExpr>,
    limit: Option<ast::Expr>,
}

impl WriteContext<'_> {
    pub(super) async fn delete(
        &mut self,
        with: Option<ast::With>,
        delete: ast::Delete,
    ) -> Result<usize> {
        let (ast::FromTable::WithFromKeyword(mut tables)
        | ast::FromTable::WithoutKeyword(mut tables)) = delete.from;
        tables.extend(delete.using.into_iter().flatten());
        let mut search = Search {
            with,
            tables,
            condition: delete.selection,
            order_by: delete.order_by,
            limit: delete.limit,
        };
        let (name, table, state) = self.aim(&mut search)?;
        if let Search { tables, condition: None, limit: None, .. } = &search
            && tables.len() == 1
        {
            return self.empty(name);
        }

        let plan =
            bind::plan_syntax(&state, ast::Statement::Query(search.select(Vec::new())?)).await?;
        let mut found = DataFrame::new(state, plan).execute_stream().await?;
        let mut positions = Vec::new();
        while let Some(batch) = found.try_next().await? {
            let batch = batch.column(0).as_primitive::<UInt64Type>();
            positions.extend(batch.values().iter().map(|&position| position as usize));
        }
        positions.sort_unstable();
        positions.dedup();
        if !positions.is_empty() {
            self.snapshot.put_table(name, table.without_rows(self.store, &positions).or_fail()?);
        }
        Ok(positions.len())
    }

    pub(super) async fn update(
        &mut self,
        with: Option<ast::With>,
        update: ast::Update,
    ) -> Result<usize> {
        let mut tables = vec![update.table];
        if let Some(
            ast::UpdateTableFromKind::BeforeSet(others)
            | ast::UpdateTableFromKind::AfterSet(others),
        ) = update.from
        {
            tables.extend(others);
        }
        let mut search = Search {
            with,
            tables,
            condition: update.selection,
            order_by: update.order_by,
            limit: update.limit,
        };
        let (name, table, mut state) = self.aim(&mut search)?;

        let (names, values) = assignments(&state, update.assignments)?;
        let targets = columns::positions(table.columns(), &names)?;
        let mut columns: Vec<_> = targets.iter().map(|&at| table.columns()[at].clone()).collect();
        let values = values.into_iter().zip(&columns);
        let values = values.map(|(value, column)| defaults::meant_for(value, column));
        let query = search.select(values.collect::<Result<_>>()?)?;
        columns.push(columns::unconstrained(
            &Field::new(POSITION_COLUMN, DataType::UInt64, false).into(),
        ));

        let fit = Fit::of_all(&state, &columns).await?;
        let plan = plan_rows(&mut state, &fit, query).await?;
        let changes = load(self.store, state, &fit, plan).await?;
        let count = changes.count();
        if count > 0 {
            self.snapshot
                .put_table(name, table.with_changes(self.store, &targets, changes).or_fail()?);
        }
        Ok(count)
    }

    pub(super) fn truncate(&mut self, truncate: ast::Truncate) -> Result<usize> {
        let mut count = 0;
        for target in &truncate.table_names {
            let name = self.state.table_name(&target.name)?;
            if !truncate.if_exists || self.snapshot.get(&name).is_some() {
                count += self.empty(name)?;
            }
        }
        Ok(count)
    }

    /// Reads no row, so it also empties a damaged table.
    fn empty(&mut self, name: Name) -> Result<usize> {
        let table = self.table(&name)?;
        self.snapshot.put_table(name, Table::new(table.columns().to_vec()).or_fail()?);
        Ok(table.rows())
    }

    /// Puts the table to change, with its rows' positions, in place of its name.
    fn aim(&self, search: &mut Search) -> Result<(Name, Arc<Table>, SessionState)> {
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
        let Some(ast::TableWithJoins { relation, joins }) = search.tables.first_mut() else {
            return plan_err!("no table is named");
        };
        let (
            ast::TableFactor::Table {
                name: written, alias, args: args @ None, sample: None, ..
            },
            [],
        ) = (relation, &joins[..])
        else {
            return plan_err!("name one table to change, and join others with FROM or USING");
        };
        let renames_columns = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        refuse_clauses("a change", &[(renames_columns, "column aliases")])?;
        let name = self.state.table_name(written)?;
        let (table, mut state) = (self.table(&name)?, self.state.clone());
        state.register_udtf(
            TARGET_FUNCTION,
            Arc::new(StoredTable::new(&name, &table).with_positions()),
        );
        *written = ast::Ident::new(TARGET_FUNCTION).into();
        *args = Some(ast::TableFunctionArgs { args: Vec::new(), settings: None });
        alias.get_or_insert_with(|| syntax::table_alias(name.last()));
        Ok((name, table, state))
    }
}

impl Search {
    /// The query for `values`, and then the position, of each row that is found.
    fn select(self, mut values: Vec<ast::Expr>) -> Result<Box<ast::Query>> {
        values.push(ast::Expr::Identifier(syntax::quoted(POSITION_COLUMN)));
        let mut query = syntax::select(values, self.tables, self.condition)?;
        query.with = self.with;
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
fn assignments(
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
