//! The clauses of the statements that gemmdb runs. DataFusion refuses all other statements, and
//! takes CREATE TABLE, SHOW TABLES and the options of EXPLAIN apart in full.

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::CopyToStatement;
use datafusion::sql::sqlparser::ast::{
    AlterColumnOperation, AlterTable, AlterTableOperation, ColumnDef, CreateTableOptions,
    CreateView, Expr, Ident, Set, Statement, Value, ViewColumnDef,
};

use super::expressions::data_type;
use super::writes::{delete, insert, merge, truncate, update};
use super::{refuse, refuse_and_advise, refuse_clauses};
use crate::compat::syntax::quote_shown_names;

pub(crate) fn statement(statement: &mut Statement) -> Result<()> {
    quote_shown_names(statement)?;
    match statement {
        Statement::Insert(it) => insert(it),
        Statement::Update(it) => update(it),
        Statement::Delete(it) => delete(it),
        Statement::Merge(it) => merge(it),
        Statement::Truncate(it) => truncate(it),
        Statement::CreateTable(table) => {
            table.columns.iter().try_for_each(|column| data_type(&column.data_type).map(drop))
        }
        Statement::CreateView(it) => create_view(it),
        Statement::AlterTable(it) => alter_table(it),
        Statement::Set(it) => set(it),
        Statement::StartTransaction {
            modes: _,
            begin: _,
            transaction: _,
            modifier,
            statements,
            exception,
            has_end_keyword,
        } => {
            let is_block = !statements.is_empty() || exception.is_some() || *has_end_keyword;
            refuse_clauses("BEGIN", &[(modifier.is_some(), "a modifier"), (is_block, "a block")])
        }
        Statement::Commit { chain, end: _, modifier } => {
            refuse_clauses("COMMIT", &[(*chain, "AND CHAIN"), (modifier.is_some(), "a modifier")])
        }
        Statement::Rollback { chain, savepoint } => refuse_clauses(
            "ROLLBACK",
            &[(*chain, "AND CHAIN"), (savepoint.is_some(), "a savepoint")],
        ),
        Statement::Prepare { name: _, data_types, statement: _ } => {
            data_types.iter().try_for_each(|it| {
                refuse_clauses("a parameter", &[(data_type(it)?.is_some(), "a length")])
            })
        }
        Statement::Execute {
            name,
            parameters: _,
            has_parentheses: _,
            immediate,
            into,
            using,
            output,
            default,
        } => refuse_clauses(
            "EXECUTE",
            &[
                (*immediate || name.is_none(), "SQL in a text"),
                (!into.is_empty(), "INTO"),
                (!using.is_empty(), "USING"),
                (*output || *default, "OUTPUT or DEFAULT"),
            ],
        ),
        Statement::ExplainTable {
            describe_alias: _,
            hive_format,
            has_table_keyword: _,
            table_name: _,
        } => refuse_clauses("DESCRIBE", &[(hive_format.is_some(), "EXTENDED or FORMATTED")]),
        Statement::Explain {
            describe_alias: _,
            analyze,
            verbose,
            query_plan,
            estimate,
            statement: _,
            format,
            options,
        } => {
            let has_options = format.is_some() || options.is_some();
            let has_options = has_options || *analyze || *verbose || *query_plan || *estimate;
            refuse_clauses("DESCRIBE", &[(has_options, "the options of EXPLAIN")])
        }
        Statement::CreateFunction(_) | Statement::DropFunction(_) => {
            refuse_and_advise("CREATE FUNCTION or DROP FUNCTION", "use create_function in Python")
        }
        _ => Ok(()),
    }
}

pub(crate) fn copy(copy: &CopyToStatement) -> Result<()> {
    const FORMATS: [&str; 7] = ["CSV", "TSV", "JSON", "JSONL", "NDJSON", "PARQUET", "ARROW"];
    let CopyToStatement { source: _, target, partitioned_by: _, stored_as, options } = copy;
    let is_arrow = match stored_as.as_deref() {
        Some(format) if !FORMATS.contains(&format) => {
            return plan_err!("there is no format {format}; COPY writes {}", FORMATS.join(", "));
        }
        Some(format) => format == "ARROW",
        None => target.to_lowercase().ends_with(".arrow"),
    };
    // Parquet's writer panics at these.
    let is_size = |key: &str| {
        ["max_row_group_size", "write_batch_size"].iter().any(|it| key.to_lowercase().ends_with(it))
    };
    if let Some((key, _)) = options
        .iter()
        .find(|(key, it)| is_size(key) && it.to_string().trim_matches('\'').parse() == Ok(0u64))
    {
        return plan_err!("{key} must be at least 1");
    }
    refuse_clauses("COPY to Arrow", &[(is_arrow && !options.is_empty(), "OPTIONS")])
}

fn create_view(view: &CreateView) -> Result<()> {
    let CreateView {
        or_alter,
        or_replace: _,
        materialized,
        secure,
        name: _,
        name_before_not_exists: _,
        columns,
        query: _,
        options,
        cluster_by,
        comment,
        with_no_schema_binding,
        if_not_exists: _,
        temporary: _,
        copy_grants,
        to,
        params,
    } = view;
    let has_more_than_names = columns.iter().any(|column| {
        let ViewColumnDef { name: _, data_type, options } = column;
        data_type.is_some() || options.is_some()
    });
    let clauses = [
        (*or_alter, "OR ALTER"),
        (*materialized, "MATERIALIZED"),
        (*secure, "SECURE"),
        (has_more_than_names, "column types or options"),
        (*options != CreateTableOptions::None, "options"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (comment.is_some(), "COMMENT"),
        (*with_no_schema_binding, "NO SCHEMA BINDING"),
        (*copy_grants, "COPY GRANTS"),
        (to.is_some(), "TO"),
        (params.is_some(), "ALGORITHM, DEFINER or SQL SECURITY"),
    ];
    refuse_clauses("CREATE VIEW", &clauses)
}

fn alter_table(alter: &AlterTable) -> Result<()> {
    let AlterTable {
        name: _,
        if_exists: _,
        only: _,
        operations,
        location,
        on_cluster,
        table_type,
        end_token: _,
    } = alter;
    for operation in operations {
        if let AlterTableOperation::AddColumn {
            column_def: ColumnDef { data_type: declared, .. },
            ..
        }
        | AlterTableOperation::AlterColumn {
            op: AlterColumnOperation::SetDataType { data_type: declared, .. },
            ..
        } = operation
        {
            data_type(declared)?;
        }
    }
    let clauses = [
        (location.is_some(), "LOCATION"),
        (on_cluster.is_some(), "ON CLUSTER"),
        (table_type.is_some(), "a kind of table"),
    ];
    refuse_clauses("ALTER TABLE", &clauses)
}

fn set(set: &mut Set) -> Result<()> {
    match set {
        Set::SingleAssignment { scope: _, hivevar: _, variable, values } => {
            let name = variable.to_string().to_lowercase().replace('"', "");
            match (name.strip_prefix("datafusion.sql_parser."), &values[..]) {
                (Some("dialect" | "recursion_limit"), _) => {
                    refuse_and_advise(format_args!("SET {name}"), "gemmdb has one parser")
                }
                (_, [Expr::Value(it)]) if matches!(it.value, Value::Placeholder(_)) => {
                    plan_err!("SET takes no parameter; write the value out")
                }
                (_, [Expr::Identifier(_) | Expr::Value(_) | Expr::UnaryOp { .. }]) => Ok(()),
                _ => plan_err!("SET {name} takes one number, word or text"),
            }
        }
        Set::SetTimeZone { local: false, value } => {
            let (variable, values) = (Ident::new("timezone").into(), vec![value.clone()]);
            *set = Set::SingleAssignment { scope: None, hivevar: false, variable, values };
            Ok(())
        }
        other => refuse(other),
    }
}
