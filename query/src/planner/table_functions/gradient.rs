//! `grad(loss, t.column)` in a logical plan. Its loss is optimised with the rest of the query.

use std::sync::Arc;

use core_db::Name;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::datasource::TableProvider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;

use super::relations::all_rows_of;
use crate::exprs::build::extension;
use crate::functions::table_functions::Function;
use crate::planner::lowering::node::{Slots, logical_node};
use crate::sources::StoredTable;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Gradient {
    pub loss: LogicalPlan,
    pub table: Name,
    pub column: usize,
    pub schema: DFSchemaRef,
}

logical_node!(Gradient);

/// `SELECT column FROM t` for `t.column`, so that the binder finds both.
pub(super) fn column_query(argument: &ast::Expr) -> Option<Box<ast::Query>> {
    let parts = match argument {
        ast::Expr::Subquery(query) => return Some(query.clone()),
        ast::Expr::CompoundIdentifier(parts) => parts,
        _ => return None,
    };
    let (column, table) = parts.split_last()?;
    let mut query = all_rows_of(table.to_vec())?;
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return None };
    select.projection = vec![ast::SelectItem::UnnamedExpr(ast::Expr::Identifier(column.clone()))];
    Some(query)
}

impl Gradient {
    pub const NAME: &str = "grad";

    /// `column` is the plan of a [`column_query`].
    pub(super) fn plan(loss: LogicalPlan, column: &LogicalPlan) -> Result<LogicalPlan> {
        let misuse = || {
            Function::Grad.misuse("the second argument must be a column of a table that CREATE TABLE made, not of a view, a CTE or registered data")
        };
        let (mut plan, name) =
            (column, column.schema().fields().first().ok_or_else(misuse)?.name());
        while let LogicalPlan::Projection(it) = plan
            && it.expr.iter().all(
                |expr| matches!(expr.clone().unalias(), Expr::Column(own) if own.name == *name),
            )
        {
            plan = &it.input;
        }
        let LogicalPlan::TableScan(scan) = plan else { return Err(misuse()) };
        let table = StoredTable::scanned_by(scan).ok_or_else(misuse)?;
        let fields = Vec::from_iter(
            table.schema().fields().iter().map(|it| (Some(Self::NAME.into()), it.clone())),
        );
        let schema = Arc::new(DFSchema::new_with_metadata(fields, Default::default())?);
        Ok(extension(Self {
            loss,
            column: table.schema().index_of(name)?,
            table: table.name,
            schema,
        }))
    }

    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.loss]
    }

    fn slots(&mut self) -> Slots<'_> {
        (vec![&mut self.loss], Vec::new())
    }

    fn description(&self) -> String {
        format!("grad by {}.{}", self.table, self.schema.field(self.column).name())
    }
}
