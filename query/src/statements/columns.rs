//! Column definitions, and finding a column by its name.

use std::collections::HashSet;

use core_db::Column;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{self, CharacterLength, ColumnOption};

use super::defaults;
use super::fit::Fit;
use crate::exprs::syntax;
use crate::planner::bind;
use crate::types::refuse_repeated_columns;
use crate::types::tensor::TensorType;

pub(super) fn unconstrained(field: &FieldRef) -> Column {
    // A file's dictionary is only its encoding, and its keys may be too narrow for more rows.
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    let field = field
        .as_ref()
        .clone()
        .with_data_type(DataType::clone(data_type))
        .with_nullable(true)
        .into();
    Column { field, default: None, most_characters: None }
}

/// The columns that `definitions` declare. What would not be enforced is refused.
pub(super) async fn declared(
    state: &SessionState,
    mut definitions: Vec<ast::ColumnDef>,
) -> Result<Vec<Column>> {
    let rules = definitions.iter_mut().map(take_rules).collect::<Result<Vec<_>>>()?;
    let table = CreateTableBuilder::new(syntax::quoted("columns").into()).columns(definitions);
    let fields = match bind::plan_syntax(state, table.build().into()).await? {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
            table.input.schema().fields().clone()
        }
        other => return internal_err!("CREATE TABLE was planned as {other}"),
    };
    let mut columns = Vec::new();
    for (field, (default, most_characters)) in fields.iter().cloned().zip(rules) {
        let column = Column { field, default, most_characters };
        check_default(state, &column).await?;
        columns.push(column);
    }
    Ok(columns)
}

/// Refuses a default that its column would refuse.
pub(super) async fn check_default(state: &SessionState, column: &Column) -> Result<()> {
    if column.default.is_some() {
        Fit::new(state, std::slice::from_ref(column), Vec::new()).await?.default_rows(1)?;
    }
    Ok(())
}

/// Leaves only what DataFusion enforces in `definition`, and gives the default and the length limit.
fn take_rules(definition: &mut ast::ColumnDef) -> Result<(Option<String>, Option<u64>)> {
    let mut default = None;
    let is_nullability = |option: &_| matches!(option, ColumnOption::Null | ColumnOption::NotNull);
    for other in definition.options.extract_if(.., |entry| !is_nullability(&entry.option)) {
        match other.option {
            ColumnOption::Default(value) if default.is_none() => {
                default = Some(defaults::text_of(value)?)
            }
            other => return refuse_constraint(&other),
        }
    }
    use ast::DataType::{Char, Varchar};
    let most_characters = match &definition.data_type {
        Varchar(Some(CharacterLength::IntegerLength { length, .. }))
        | Char(Some(CharacterLength::IntegerLength { length, .. })) => Some(*length),
        _ => None,
    };
    Ok((default, most_characters))
}

pub(super) fn refuse_constraint<T>(constraint: &dyn std::fmt::Display) -> Result<T> {
    plan_err!("{constraint} is not supported; a column can have NOT NULL and one DEFAULT")
}

pub(super) fn position(columns: &[Column], name: &str) -> Result<usize> {
    let names = || columns.iter().map(|column| column.field.name());
    match names().position(|known| known == name) {
        Some(position) => Ok(position),
        None => {
            let known: Vec<_> = names().map(|known| format!("{known:?}")).collect();
            plan_err!("the table has no column {name:?}; it has {}", known.join(", "))
        }
    }
}

/// The position of each of `names`, of which no two may be the same.
pub(super) fn positions(columns: &[Column], names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
    let mut seen = HashSet::new();
    let find = |name| match seen.insert(name) {
        true => position(columns, name),
        false => plan_err!("the column {name:?} is given twice"),
    };
    names.iter().map(AsRef::as_ref).map(find).collect()
}

pub(crate) fn refuse_unusable_columns(fields: &Fields) -> Result<()> {
    if fields.is_empty() {
        return plan_err!("a table needs at least one column");
    }
    for field in fields {
        let shape = TensorType::of_list(field.data_type()).map(|tensor| tensor.shape);
        if shape.is_some_and(|shape| shape.sizes().contains(&Some(0))) {
            return plan_err!("the column {:?} has a fixed size of 0", field.name());
        }
    }
    refuse_repeated_columns(fields)
}
