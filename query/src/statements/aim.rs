//! What a statement is about to change, as far as its text says.

use core_db::{Name, Snapshot};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ObjectName, ObjectType, SetExpr, TableFactor};

use super::workspace::Workspace;
use crate::planner::Names;

/// It only decides whom a writer waits for. What keeps a history serialisable is the check of its reads.
#[derive(Default)]
pub(crate) struct Aim {
    pub(super) names: Vec<Name>,
    /// The indexes that it drops.
    indexes: Vec<Name>,
    /// For a statement that makes something, whether that is temporary.
    makes_temporary: Option<bool>,
}

impl Aim {
    pub fn at(name: Name) -> Self {
        Self { names: vec![name], ..Self::default() }
    }

    pub fn of(statement: &Statement, state: &SessionState) -> Self {
        match statement {
            Statement::Statement(statement) => Self::of_sql(statement, state),
            Statement::CreateExternalTable(it) => Self::making(&it.name, false, state),
            _ => Self::default(),
        }
    }

    fn of_sql(statement: &ast::Statement, state: &SessionState) -> Self {
        use ast::Statement::*;
        let table = |relation: &TableFactor| match relation {
            TableFactor::Table { name, .. } => Self::tables([name], state),
            _ => Self::default(),
        };
        match statement {
            Query(query) => match &*query.body {
                SetExpr::Insert(it)
                | SetExpr::Update(it)
                | SetExpr::Delete(it)
                | SetExpr::Merge(it) => Self::of_sql(it, state),
                SetExpr::Select(it) if let Some(into) = &it.into => {
                    Self::making(&into.name, into.temporary, state)
                }
                _ => Self::default(),
            },
            Insert(ast::Insert { table: ast::TableObject::TableName(name), .. })
            | CreateIndex(ast::CreateIndex { table_name: name, .. })
            | AlterTable(ast::AlterTable { name, .. }) => Self::tables([name], state),
            Update(it) => table(&it.table.relation),
            Merge(it) => table(&it.table),
            Delete(ast::Delete {
                from: ast::FromTable::WithFromKeyword(from) | ast::FromTable::WithoutKeyword(from),
                ..
            }) => from.first().map_or_else(Self::default, |it| table(&it.relation)),
            Truncate(it) => Self::tables(it.table_names.iter().map(|it| &it.name), state),
            CreateTable(it) => Self::making(&it.name, it.temporary, state),
            CreateView(it) => Self::making(&it.name, it.temporary, state),
            Drop { object_type: ObjectType::Schema, names, .. } => {
                let names = names.iter().filter_map(|it| state.schema_name(it).ok()).collect();
                Self { names, ..Self::default() }
            }
            Drop { object_type: ObjectType::Index, names, .. } => {
                Self { indexes: Self::tables(names, state).names, ..Self::default() }
            }
            Drop { names, .. } => Self::tables(names, state),
            _ => Self::default(),
        }
    }

    pub fn tables<'a>(
        names: impl IntoIterator<Item = &'a ObjectName>,
        state: &SessionState,
    ) -> Self {
        let names = names.into_iter().filter_map(|it| state.table_name(it).ok()).collect();
        Self { names, ..Self::default() }
    }

    fn making(name: &ObjectName, is_temporary: bool, state: &SessionState) -> Self {
        Self { makes_temporary: Some(is_temporary), ..Self::tables([name], state) }
    }

    /// Adds the tables of the indexes that it drops.
    pub(super) fn resolve(&mut self, workspace: &Workspace) {
        self.names.extend(
            self.indexes.iter().filter_map(|it| workspace.glance().table_with_index(it).cloned()),
        );
    }

    /// Whether it concerns no other handle. `temporary` are its own tables and views.
    pub(super) fn is_private(&self, temporary: &Snapshot) -> bool {
        let is_temporary = |name| temporary.get(name).is_some();
        self.makes_temporary
            .unwrap_or(!self.names.is_empty() && self.names.iter().all(is_temporary))
    }
}
