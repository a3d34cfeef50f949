//! Views, external tables, schemas and catalogs, and DROP of anything.

use std::sync::Arc;

use core_db::{Entry, Name, View};
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{self, ObjectType};

use crate::planner::{Names, has_namespace, is_built_in, is_external_table};
use crate::sql::refuse_clauses;
use crate::statements::WriteContext;

impl WriteContext<'_> {
    /// Stores `source`, which defines a view or an external table, if it can be planned.
    pub async fn create_view(
        &mut self,
        name: &ast::ObjectName,
        source: &str,
        [if_not_exists, or_replace, is_temporary]: [bool; 3],
    ) -> Result<()> {
        let name = self.state.table_name(name)?;
        match self.rival(&name, is_temporary)? {
            Some(_) if if_not_exists => return Ok(()),
            Some(Entry::View(_)) if or_replace => {}
            _ => self.check_free_for(&name, is_temporary)?,
        }
        let view =
            View { sql: source.into(), namespace: self.state.default_namespace(), is_temporary };
        self.snapshot.put(name.clone(), Entry::View(Arc::new(view)));
        self.scope.over(self.snapshot).open(&name).await.map(drop)
    }

    pub fn create_namespace_or_drop(&mut self, statement: ast::Statement) -> Result<()> {
        match &statement {
            ast::Statement::CreateSchema {
                schema_name: ast::SchemaName::Simple(name),
                if_not_exists,
                with: None,
                options: None,
                default_collate_spec: None,
                clone: None,
            } => self.create_namespace(self.state.schema_name(name)?, *if_not_exists),
            ast::Statement::CreateDatabase {
                db_name,
                if_not_exists,
                location: None,
                managed_location: None,
                clone: None,
                default_charset: None,
                default_collation: None,
                or_replace: false,
                transient: false,
                data_retention_time_in_days: None,
                max_data_extension_time_in_days: None,
                external_volume: None,
                catalog: None,
                replace_invalid_characters: None,
                default_ddl_collation: None,
                storage_serialization_policy: None,
                comment: None,
                catalog_sync: None,
                catalog_sync_namespace_mode: None,
                catalog_sync_namespace_flatten_delimiter: None,
                with_tags: None,
                with_contacts: None,
            } if db_name.0.len() == 1 => self.create_namespace(
                Name::new([self.state.table_name(db_name)?.last()]),
                *if_not_exists,
            ),
            ast::Statement::Drop {
                object_type,
                if_exists,
                names,
                cascade,
                restrict,
                purge: false,
                temporary: false,
                table: None,
            } => {
                names.iter().try_for_each(|name| match object_type {
                    ObjectType::Schema => {
                        self.drop_schema(self.state.schema_name(name)?, *if_exists, *cascade)
                    }
                    ObjectType::Table | ObjectType::View => {
                        // Views are planned at each use, and nothing records what they depend on.
                        refuse_clauses("DROP", &[(*cascade, "CASCADE"), (*restrict, "RESTRICT")])?;
                        self.drop_relation(self.state.table_name(name)?, *object_type, *if_exists)
                    }
                    ObjectType::Index => self.drop_index(self.state.table_name(name)?, *if_exists),
                    other => plan_err!("DROP {other} is not supported"),
                })
            }
            other => plan_err!("{other} is not supported"),
        }
    }

    fn create_namespace(&mut self, name: Name, if_not_exists: bool) -> Result<()> {
        if !(if_not_exists && has_namespace(self.snapshot, &name)) {
            self.check_free(&name)?;
            self.snapshot.put(name, Entry::Namespace);
        }
        Ok(())
    }

    fn drop_schema(&mut self, name: Name, if_exists: bool, cascade: bool) -> Result<()> {
        match self.snapshot.children(&name).next() {
            _ if is_built_in(&name) => return plan_err!("the schema {name} cannot be dropped"),
            Some(held) if !cascade => {
                return plan_err!(
                    "the schema {name} still holds {held}; add CASCADE to drop all that it holds"
                );
            }
            None if !if_exists && self.snapshot.get(&name).is_none() => {
                return plan_err!("schema {name} does not exist");
            }
            _ => {}
        }
        self.snapshot.remove(&name);
        Ok(())
    }

    fn drop_relation(&mut self, name: Name, kind: ObjectType, if_exists: bool) -> Result<()> {
        self.refuse_registered(&name)?;
        let word = |kind: ObjectType| kind.to_string().to_lowercase();
        let actual = match self.snapshot.get(&name) {
            None if if_exists => return Ok(()),
            None => return plan_err!("{} {name} does not exist", word(kind)),
            Some(Entry::View(view)) if !is_external_table(view) => ObjectType::View,
            Some(_) => ObjectType::Table,
        };
        if actual != kind {
            return plan_err!("{name} is a {}; use DROP {actual}", word(actual));
        }
        self.snapshot.remove(&name);
        Ok(())
    }
}
