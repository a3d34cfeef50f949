use std::sync::Arc;

use async_trait::async_trait;
use core_db::TableName;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider, UrlTableFactory};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::prelude::SessionContext;

use super::StoredTable;
use crate::engine::{Engine, OrFail};

/// The catalog's name for an SQL schema.
pub(crate) fn namespace(catalog: &str, schema: &str) -> String {
    TableReference::partial(catalog, schema).to_quoted_string()
}

/// An SQL schema: stored tables, and beside them the views and external tables that DataFusion keeps.
///
/// Any other name is tried as the path of a file.
#[derive(Debug)]
pub(crate) struct StoredSchema {
    engine: Arc<Engine>,
    namespace: String,
    others: MemorySchemaProvider,
    files: DynamicListTableFactory,
}

impl StoredSchema {
    pub fn new(engine: Arc<Engine>, context: &SessionContext, namespace: String) -> Self {
        let files = DynamicListTableFactory::default();
        files.session_store().with_state(context.state_weak_ref());
        Self { engine, namespace, others: MemorySchemaProvider::new(), files }
    }

    fn stored(&self, table: &str) -> Option<StoredTable> {
        let name = TableName { namespace: self.namespace.clone(), table: table.into() };
        let snapshot = self.engine.catalog.snapshot();
        snapshot.table(&name).ok().map(|table| StoredTable::new(name, table))
    }
}

#[async_trait]
impl SchemaProvider for StoredSchema {
    fn table_names(&self) -> Vec<String> {
        let snapshot = self.engine.catalog.snapshot();
        let stored = snapshot
            .names()
            .filter(|name| name.namespace == self.namespace)
            .map(|name| name.table.clone());
        stored.chain(self.others.table_names()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.stored(name).is_some() || self.others.table_exist(name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.stored(name) {
            Some(table) => Ok(Some(Arc::new(table))),
            None if self.others.table_exist(name) => self.others.table(name).await,
            None => self.files.try_new(name).await,
        }
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.stored(&name) {
            Some(existing) => Err(core_db::Error::TableExists(existing.name)).or_fail(),
            None => self.others.register_table(name, table),
        }
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(table) = self.stored(name) else { return self.others.deregister_table(name) };
        self.engine.catalog.drop_tables(|name| *name == table.name);
        self.engine.release_stale();
        Ok(Some(Arc::new(table)))
    }
}
