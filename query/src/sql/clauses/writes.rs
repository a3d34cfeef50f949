//! The clauses of the statements that change rows.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    Delete, FromTable, Insert, Merge, MergeAction, OnInsert, OutputClause, SqliteOnConflict,
    Truncate, Update, UpdateTableFromKind,
};

use super::refuse_clauses;
use super::relations::joins;

pub(super) fn insert(insert: &Insert) -> Result<()> {
    let Insert {
        insert_token: _,
        optimizer_hints: _,
        or,
        ignore,
        into: _,
        table: _,
        table_alias: _,
        columns: _,
        overwrite: _,
        source: _,
        assignments,
        partitioned,
        after_columns,
        has_table_keyword: _,
        on,
        returning: _,
        output,
        replace_into,
        priority,
        insert_alias,
        settings,
        format_clause,
        multi_table_insert_type,
        multi_table_into_clauses,
        multi_table_when_clauses,
        multi_table_else_clause,
    } = insert;
    let has_several_tables = multi_table_insert_type.is_some()
        || !multi_table_into_clauses.is_empty()
        || !multi_table_when_clauses.is_empty()
        || multi_table_else_clause.is_some();
    let has_other_way = *ignore
        || *replace_into
        || !matches!(or, None | Some(SqliteOnConflict::Replace | SqliteOnConflict::Ignore))
        || !matches!(on, None | Some(OnInsert::OnConflict(_)));
    let clauses = [
        (
            has_other_way,
            "a way to resolve conflicts other than ON CONFLICT, OR REPLACE and OR IGNORE",
        ),
        (or.is_some() && on.is_some(), "two ways to resolve conflicts"),
        (output.is_some(), "OUTPUT"),
        (partitioned.is_some() || !after_columns.is_empty(), "PARTITION"),
        (!assignments.is_empty(), "SET"),
        (priority.is_some(), "a priority"),
        (insert_alias.is_some(), "an alias for its rows"),
        (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
        (has_several_tables, "several tables"),
    ];
    refuse_clauses("INSERT", &clauses)
}

pub(super) fn update(update: &mut Update) -> Result<()> {
    let Update {
        update_token: _,
        optimizer_hints: _,
        table: _,
        assignments: _,
        from,
        selection: _,
        returning: _,
        output,
        or,
        order_by: _,
        limit: _,
    } = update;
    if let Some(UpdateTableFromKind::BeforeSet(others) | UpdateTableFromKind::AfterSet(others)) =
        from
    {
        others.iter_mut().try_for_each(joins)?;
    }
    let clauses = [(or.is_some(), "a way to resolve conflicts"), (output.is_some(), "OUTPUT")];
    refuse_clauses("UPDATE", &clauses)
}

pub(super) fn delete(delete: &mut Delete) -> Result<()> {
    let Delete {
        delete_token: _,
        optimizer_hints: _,
        tables,
        from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
        using,
        selection: _,
        returning: _,
        output,
        order_by: _,
        limit: _,
    } = delete;
    using.iter_mut().flatten().try_for_each(joins)?;
    let clauses =
        [(from.len() > 1 || !tables.is_empty(), "several tables"), (output.is_some(), "OUTPUT")];
    refuse_clauses("DELETE", &clauses)
}

pub(super) fn merge(merge: &Merge) -> Result<()> {
    let Merge {
        merge_token: _,
        optimizer_hints: _,
        into: _,
        table: _,
        source: _,
        on: _,
        clauses,
        output,
    } = merge;
    let has_where = clauses.iter().any(|clause| match &clause.action {
        MergeAction::Insert(it) => it.insert_predicate.is_some(),
        MergeAction::Update(it) => it.update_predicate.is_some() || it.delete_predicate.is_some(),
        MergeAction::Delete { .. } => false,
    });
    let has_output = matches!(output, Some(OutputClause::Output { .. }));
    refuse_clauses("MERGE", &[(has_where, "WHERE"), (has_output, "OUTPUT")])
}

pub(super) fn truncate(truncate: &Truncate) -> Result<()> {
    let Truncate {
        table_names: _,
        partitions,
        table: _,
        if_exists: _,
        identity,
        cascade,
        on_cluster,
    } = truncate;
    let clauses = [
        (partitions.is_some(), "PARTITION"),
        (identity.is_some(), "IDENTITY"),
        (cascade.is_some(), "CASCADE or RESTRICT"),
        (on_cluster.is_some(), "ON CLUSTER"),
    ];
    refuse_clauses("TRUNCATE", &clauses)
}
