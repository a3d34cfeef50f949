//! One snapshot of the catalog, in the shape of DataFusion's catalogs and schemas.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use core_db::{Entry, Name, Snapshot};
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;

use super::names::{DEFAULT_CATALOG, DEFAULT_SCHEMA};
use super::{SYSTEM_SCHEMA, StoredTable, has_namespace, views};
use crate::files;

/// What the names in one statement mean. A name that the snapshot lacks is tried as a file's.
#[derive(Clone)]
pub(crate) struct Scope {
    context: SessionContext,
    snapshot: Snapshot,
    /// The words that the statement has in double quotes, which keep their case in a file's header.
    pub(super) quoted_names: Arc<HashSet<String>>,
    /// The views whose definitions are being planned, outermost first.
    pub(super) enclosing_views: Vec<Name>,
    /// `information_schema` is going through all tables, and one broken view must not stop it.
    is_listing: Arc<AtomicBool>,
}

impl Scope {
    pub fn new(
        context: &SessionContext,
        snapshot: &Snapshot,
        quoted_names: &Arc<HashSet<String>>,
    ) -> Self {
        Self {
            context: context.clone(),
            snapshot: snapshot.clone(),
            quoted_names: quoted_names.clone(),
            enclosing_views: Vec::new(),
            is_listing: Arc::default(),
        }
    }

    /// The same, over other tables.
    pub fn over(&self, snapshot: &Snapshot) -> Self {
        Self { snapshot: snapshot.clone(), ..self.clone() }
    }

    /// The session's settings and functions, over this scope's tables.
    pub fn state(&self) -> SessionState {
        let mut state = self.context.state();
        state.register_catalog_list(Arc::new(self.level(Name::default())));
        state
    }

    /// The table, view or file called `name`.
    pub async fn open(&self, name: &Name) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.snapshot.get(name) {
            Some(Entry::Table(table)) => Ok(Some(Arc::new(StoredTable::new(name, table)))),
            Some(Entry::View(view)) => views::open(self, name, view).await.map(Some),
            _ if !name.last().contains(['.', '/']) => Ok(None),
            _ => files::open(&self.context.state(), name.last(), &self.quoted_names).await,
        }
    }

    fn level(&self, name: Name) -> Level {
        Level { scope: self.clone(), name }
    }
}

/// The list of catalogs, a catalog or a schema, by the length of its name.
struct Level {
    scope: Scope,
    name: Name,
}

impl Level {
    fn names(&self, built_in: &[&str]) -> Vec<String> {
        let stored = self.scope.snapshot.children(&self.name).map(Name::last);
        built_in.iter().copied().chain(stored).map(String::from).collect()
    }

    fn child(&self, name: &str) -> Option<Arc<Self>> {
        let name = self.name.child(name);
        has_namespace(&self.scope.snapshot, &name).then(|| Arc::new(self.scope.level(name)))
    }
}

impl fmt::Debug for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl CatalogProviderList for Level {
    /// Only a commit changes the catalog.
    fn register_catalog(
        &self,
        _: String,
        _: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        None
    }

    fn catalog_names(&self) -> Vec<String> {
        self.names(&[DEFAULT_CATALOG])
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(self.child(name)?)
    }
}

impl CatalogProvider for Level {
    fn schema_names(&self) -> Vec<String> {
        self.names(if self.name.last() == DEFAULT_CATALOG {
            &[DEFAULT_SCHEMA, SYSTEM_SCHEMA]
        } else {
            &[]
        })
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        match name {
            SYSTEM_SCHEMA => self.scope.context.catalog(DEFAULT_CATALOG)?.schema(name),
            _ => Some(self.child(name)?),
        }
    }
}

#[async_trait]
impl SchemaProvider for Level {
    fn table_names(&self) -> Vec<String> {
        self.scope.is_listing.store(true, Ordering::Relaxed);
        self.names(&[])
    }

    fn table_exist(&self, name: &str) -> bool {
        self.scope.snapshot.get(&self.name.child(name)).is_some()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.scope.open(&self.name.child(name)).await {
            Err(_) if self.scope.is_listing.load(Ordering::Relaxed) => Ok(None),
            opened => opened,
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.scope.snapshot.get(&self.name.child(name)).map(|entry| match entry {
            Entry::View(view) if !views::is_external_table(view) => TableType::View,
            _ => TableType::Base,
        }))
    }
}
