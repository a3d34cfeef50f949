//! One snapshot of the catalog, in the shape of DataFusion's catalogs and schemas.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use core_db::{Entry, Name, Snapshot};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, TableProvider};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;

use super::names::{DEFAULT_CATALOG, DEFAULT_SCHEMA, as_written};
use super::{SYSTEM_SCHEMA, has_namespace, is_built_in, is_reserved, views};
use crate::functions::table_functions;
use crate::runtime::Assumption;
use crate::sources::files::{self, QuotedNames};
use crate::sources::{StoredTable, TABLES};
use crate::types::refuse_repeated_columns;

/// Rows that the caller has lent. They may change between queries, so nothing of them is kept.
pub(crate) type Registered = Arc<BTreeMap<Name, Arc<dyn TableProvider>>>;

/// Looks among the calling program's variables for rows of that name.
pub type TableFinder =
    Arc<dyn Fn(&str) -> Result<Option<(SchemaRef, Vec<RecordBatch>)>> + Send + Sync>;

/// What the names in one statement mean. A name that the snapshot lacks is tried as a file's.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(super) context: SessionContext,
    snapshot: Snapshot,
    pub registered: Registered,
    pub finder: Option<TableFinder>,
    pub(super) quoted_names: Arc<QuotedNames>,
    /// The views whose definitions are being planned, outermost first.
    pub(super) enclosing_views: Vec<Name>,
    /// `information_schema` is going through all tables, and one broken view must not stop it.
    is_listing: Arc<AtomicBool>,
    /// The names that planning has looked up, through views too.
    opened: Arc<Mutex<Vec<Name>>>,
}

impl Scope {
    pub fn new(
        context: &SessionContext,
        snapshot: &Snapshot,
        registered: Registered,
        quoted_names: &Arc<QuotedNames>,
    ) -> Self {
        Self {
            context: context.clone(),
            snapshot: snapshot.clone(),
            registered,
            finder: None,
            quoted_names: quoted_names.clone(),
            enclosing_views: Vec::new(),
            is_listing: Arc::default(),
            opened: Arc::default(),
        }
    }

    /// This scope over the tables of another snapshot.
    pub fn over(&self, snapshot: &Snapshot) -> Self {
        Self { snapshot: snapshot.clone(), ..self.clone() }
    }

    /// The session's settings and functions, over this scope's tables.
    pub fn state(&self) -> SessionState {
        let mut state = self.context.state();
        state.config_mut().set_extension(self.quoted_names.clone());
        state.register_catalog_list(Arc::new(self.level(Name::default())));
        state
    }

    /// The table, view or file called `name`.
    pub async fn open(&self, name: &Name) -> Result<Option<Arc<dyn TableProvider>>> {
        self.opened.lock().push(name.clone());
        let is_stored = |view| self.snapshot.get(view).is_some_and(|it| !it.is_temporary());
        match self.snapshot.get(name) {
            Some(entry)
                if entry.is_temporary() && self.enclosing_views.last().is_some_and(is_stored) =>
            {
                plan_err!("{name} is temporary, so only a TEMPORARY view can read it")
            }
            Some(Entry::Table(table)) => Ok(Some(Arc::new(StoredTable::new(name, table)))),
            Some(Entry::View(view)) => views::open(self, name, view).await.map(Some),
            _ if self.registered.contains_key(name) => Ok(self.registered.get(name).cloned()),
            _ if !name.last().contains(['.', '/']) => self.find(name),
            _ => {
                let state = self.state();
                files::read(&state, &[name.last().into()], None, &files::Options::of(&state)).await
            }
        }
    }

    /// A view would outlive the variable.
    fn find(&self, name: &Name) -> Result<Option<Arc<dyn TableProvider>>> {
        let finder = self
            .finder
            .as_ref()
            .filter(|_| self.enclosing_views.is_empty() && is_built_in(&name.parent()));
        let Some((schema, batches)) = finder.map_or(Ok(None), |find| find(name.last()))? else {
            return Ok(None);
        };
        refuse_repeated_columns(schema.fields())?;
        Ok(Some(Arc::new(MemTable::try_new(schema, vec![batches])?)))
    }

    /// The assumptions that each table and view which planning has opened stays as it is.
    pub fn assumptions(&self) -> Vec<Assumption> {
        let opened = std::mem::take(&mut *self.opened.lock());
        opened.into_iter().filter_map(|name| Assumption::about(name, &self.snapshot)).collect()
    }

    /// Each table and view as a query may call it, with its columns if they are known without planning.
    pub fn tables(&self) -> Vec<(String, Option<SchemaRef>)> {
        let mut tables = Vec::new();
        let mut namespaces = vec![Name::default()];
        while let Some(namespace) = namespaces.pop() {
            for name in self.level(namespace.clone()).names().iter().map(|it| namespace.child(it)) {
                let columns = match self.snapshot.get(&name) {
                    _ if has_namespace(&self.snapshot, &name) => {
                        namespaces.push(name);
                        continue;
                    }
                    Some(Entry::Table(table)) => Some(table.schema().clone()),
                    _ => self.registered.get(&name).map(|rows| rows.schema()),
                };
                if !is_reserved(&name) {
                    tables.push((as_written(&name), columns));
                }
            }
        }
        tables.extend(TABLES.map(|(name, _)| (format!("{SYSTEM_SCHEMA}.{name}"), None)));
        tables
    }

    pub fn table_functions(&self) -> Vec<String> {
        let mut names: Vec<_> = self.state().table_functions().keys().cloned().collect();
        names.extend(table_functions::names().map(String::from));
        names.sort();
        names
    }

    pub fn vocabulary(&self) -> Vec<String> {
        let (state, mut words) = (self.state(), self.table_functions());
        let (scalars, aggregates) = (state.scalar_functions(), state.aggregate_functions());
        words.extend(
            scalars.keys().chain(aggregates.keys()).chain(state.window_functions().keys()).cloned(),
        );
        for (table, columns) in self.tables() {
            words.push(table);
            let fields = columns.iter().flat_map(|columns| columns.fields());
            words.extend(fields.map(|field| quote_identifier(field.name()).into_owned()));
        }
        words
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
    fn names(&self) -> Vec<String> {
        let built_in: &[&str] = match self.name.parts() {
            [] => &[DEFAULT_CATALOG],
            [catalog] if catalog == DEFAULT_CATALOG => &[DEFAULT_SCHEMA, SYSTEM_SCHEMA],
            _ => &[],
        };
        let registered = self.scope.registered.keys().filter(|name| name.parent() == self.name);
        let own = self.scope.snapshot.children(&self.name).chain(registered).map(Name::last);
        built_in.iter().copied().chain(own).map(String::from).collect()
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
        self.names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(self.child(name)?)
    }
}

impl CatalogProvider for Level {
    fn schema_names(&self) -> Vec<String> {
        self.names()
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
        self.names()
    }

    fn table_exist(&self, name: &str) -> bool {
        let name = self.name.child(name);
        self.scope.snapshot.get(&name).is_some() || self.scope.registered.contains_key(&name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.scope.open(&self.name.child(name)).await {
            Err(_) if self.scope.is_listing.load(Ordering::Relaxed) => Ok(None),
            opened => opened,
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(match self.scope.snapshot.get(&self.name.child(name)) {
            Some(Entry::View(view)) if !views::is_external_table(view) => Some(TableType::View),
            Some(entry) if entry.is_temporary() => Some(TableType::Temporary),
            Some(_) => Some(TableType::Base),
            None => self.table_exist(name).then_some(TableType::Temporary),
        })
    }
}
