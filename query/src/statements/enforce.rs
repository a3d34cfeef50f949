//! Checks the rows that a statement has written against their table's constraints.

use std::collections::HashSet;
use std::sync::Arc;

use core_db::{ChunkId, Constraint, Rule, Segment, Table};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;

use super::stored_sql;
use super::target::Target;
use crate::exprs::syntax;
use crate::sources::keys::{self, Keys};
use crate::types::tensor::sql_name;
use crate::types::{OrFail, quoted};

/// The keys of new rows are checked in groups of up to this much memory, at about so much for each.
const GROUP_BYTES: usize = 1 << 30;
const BYTES_PER_KEY: usize = 48;

impl Target {
    /// Fails if `table`, its next version, breaks a constraint. Only chunks that are new are read in full.
    pub(super) async fn enforce(&self, table: &Table) -> Result<()> {
        for constraint in table.constraints.iter() {
            let earlier = self.before.constraints.iter().find(|it| it.name == constraint.name);
            let checked = earlier.into_iter().flat_map(|earlier| {
                self.before.segments().iter().map(|segment| chunks_of(segment, earlier))
            });
            let checked = HashSet::<_>::from_iter(checked);
            let (old, new): (Vec<_>, Vec<_>) = (0..table.segments().len())
                .partition(|&at| checked.contains(&chunks_of(&table.segments()[at], constraint)));
            let is_redefined = earlier.is_none() || table.schema() != self.before.schema();
            match &constraint.rule {
                _ if new.is_empty() && !is_redefined => {}
                Rule::Check(text) => {
                    self.check(constraint, text, table.with_only_segments(new)).await?
                }
                _ => self.check_key(constraint, table, old, &new)?,
            }
        }
        Ok(())
    }

    async fn check(&self, constraint: &Constraint, text: &str, rows: Table) -> Result<()> {
        let column =
            |&at: &usize| ast::Expr::Identifier(syntax::quoted(rows.schema().field(at).name()));
        let values = Vec::from_iter(constraint.columns.iter().map(column).chain([syntax::null()]));
        let condition = Box::new(ast::Expr::Nested(stored_sql::parse(text)?.into()));
        let is_broken = ast::Expr::UnaryOp { op: ast::UnaryOperator::Not, expr: condition };
        let query = |from| syntax::select(values, vec![from], Some(is_broken));
        let broken = async {
            // No qualified name can reach a column that the constraint does not list.
            let mut found =
                self.query((rows.clone(), syntax::quoted("row to check")), query).await?;
            while let Some(batch) = found.try_next().await? {
                if batch.num_rows() > 0 {
                    return Ok(Some(batch));
                }
            }
            Result::<_>::Ok(None)
        };
        match broken.await {
            Ok(None) => Ok(()),
            Ok(Some(batch)) => {
                let row = shown(&rows, &constraint.columns, batch.columns(), 0)?;
                exec_err!(
                    "{row} breaks CHECK ({text}), the constraint {:?} of table {}",
                    constraint.name,
                    self.name
                )
            }
            Err(cause) => {
                self.execution().cancel.check().or_fail()?;
                exec_err!("in CHECK ({text}): {}", cause.find_root().message())
            }
        }
    }

    /// The segments `old` keep the key among themselves.
    fn check_key(
        &self,
        key: &Constraint,
        table: &Table,
        mut old: Vec<usize>,
        mut new: &[usize],
    ) -> Result<()> {
        for field in key.columns.iter().map(|&at| table.schema().field(at)) {
            if field.data_type().is_nested()
                || matches!(field.data_type(), DataType::Interval(_) | DataType::Null)
            {
                return plan_err!(
                    "the column {:?} is {}, which cannot be part of a key",
                    field.name(),
                    sql_name(field.data_type())
                );
            }
        }
        let most_rows = self.engine.memory.share(GROUP_BYTES) / BYTES_PER_KEY;
        while !new.is_empty() {
            self.execution().cancel.check().or_fail()?;
            let mut rows = 0;
            let fits = |&&at: &&usize| {
                rows += table.segments()[at].rows();
                rows <= most_rows
            };
            let group;
            (group, new) = new.split_at(new.iter().take_while(fits).count().max(1));
            let values =
                key_values(&table.with_only_segments(group.iter().copied()), &key.columns)?;
            let (own, others) =
                (Keys::new(&values)?, table.with_only_segments(old.iter().copied()));
            let repeated = match own.repeats(&self.engine.memory)?.first() {
                Some(&pair) => Some(pair),
                None => keys::find(&self.engine, &others, &key.columns, &own)?.into_iter().min(),
            };
            if let Some((row, _)) = repeated {
                let kind = if key.rule == Rule::PrimaryKey { "PRIMARY KEY" } else { "UNIQUE key" };
                let value = shown(table, &key.columns, &values, row)?;
                return exec_err!(
                    "duplicate key {value} breaks the {kind} {:?} of table {}",
                    key.name,
                    self.name
                );
            }
            old.extend(group);
        }
        Ok(())
    }
}

/// The chunks that `constraint` reads. One that reads none is told new rows by the first.
fn chunks_of(segment: &Segment, constraint: &Constraint) -> Vec<ChunkId> {
    let columns = if constraint.columns.is_empty() { &[0][..] } else { &constraint.columns };
    columns.iter().map(|&at| segment.chunks()[at].id()).collect()
}

/// The values of `columns` in all rows of `table`, which has some.
pub(super) fn key_values(table: &Table, columns: &[usize]) -> Result<Vec<ArrayRef>> {
    let column = |&at: &usize| {
        let parts = table.segments().iter().map(|it: &Arc<Segment>| it.live_values(at).or_fail());
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    };
    columns.iter().map(column).collect()
}

/// As in `(id, part) = (7, "a")`. `values` are those of `columns`.
pub(super) fn shown(
    table: &Table,
    columns: &[usize],
    values: &[ArrayRef],
    row: usize,
) -> Result<String> {
    if columns.is_empty() {
        return Ok("a row".into());
    }
    let text = |values: &ArrayRef| {
        let text = array_value_to_string(values, row)?;
        Ok(match values.data_type() {
            _ if values.is_null(row) => "NULL".into(),
            plain if plain.is_primitive() || *plain == DataType::Boolean => text,
            _ => quoted(&text),
        })
    };
    let names = Vec::from_iter(columns.iter().map(|&at| table.schema().field(at).name().as_str()));
    let texts = values[..columns.len()].iter().map(text).collect::<Result<Vec<_>>>()?;
    Ok(format!("({}) = ({})", names.join(", "), texts.join(", ")))
}
