use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{ColumnOption, CreateTable, Statement};

/// Refuses what DataFusion would accept and then ignore, or get wrong.
pub(crate) fn refuse_unsupported(statement: &Statement) -> Result<()> {
    let feature = match statement {
        Statement::Update(_) => "UPDATE",
        Statement::Delete(_) => "DELETE",
        Statement::Merge(_) => "MERGE",
        Statement::Truncate(_) => "TRUNCATE",
        Statement::AlterTable(_) => "ALTER TABLE",
        Statement::StartTransaction { .. }
        | Statement::Commit { .. }
        | Statement::Rollback { .. } => {
            return plan_err!("transactions are not supported; each statement is atomic by itself");
        }
        Statement::CreateTable(table) => return refuse_unenforced(table),
        _ => return Ok(()),
    };
    plan_err!(
        "{feature} is not supported; rebuild the table with CREATE OR REPLACE TABLE … AS SELECT"
    )
}

fn refuse_unenforced(table: &CreateTable) -> Result<()> {
    let options = table
        .columns
        .iter()
        .flat_map(|column| &column.options)
        .map(|definition| &definition.option);
    let options = options.filter(|option| {
        !matches!(option, ColumnOption::Null | ColumnOption::NotNull | ColumnOption::Comment(_))
    });
    let mut clauses =
        options.map(ToString::to_string).chain(table.constraints.iter().map(ToString::to_string));
    match clauses.next().or_else(|| table.temporary.then(|| "TEMPORARY".into())) {
        Some(clause) => {
            plan_err!("{clause} is not supported in CREATE TABLE; the only constraint is NOT NULL")
        }
        None => Ok(()),
    }
}
