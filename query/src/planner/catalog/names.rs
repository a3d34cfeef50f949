//! From names as SQL writes them to the catalog's: catalog, schema, table.

use core_db::{Entry, Name, Snapshot};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, ObjectNamePart};

use crate::exprs::syntax::identifier_text;

pub(super) const DEFAULT_CATALOG: &str = "datafusion";
pub(super) const DEFAULT_SCHEMA: &str = "public";
pub(crate) const SYSTEM_SCHEMA: &str = "system";

/// Whether every database has this namespace, with no entry for it.
pub(crate) fn is_built_in(namespace: &Name) -> bool {
    match namespace.parts() {
        [] => true,
        [catalog] => catalog == DEFAULT_CATALOG,
        [catalog, schema] => catalog == DEFAULT_CATALOG && schema == DEFAULT_SCHEMA,
        _ => false,
    }
}

/// Whether `name` is, or lies in, a schema of the system's tables.
pub(crate) fn is_reserved(name: &Name) -> bool {
    name.parts()
        .get(1)
        .is_some_and(|schema| [SYSTEM_SCHEMA, "information_schema"].contains(&&**schema))
}

pub(crate) fn has_namespace(snapshot: &Snapshot, namespace: &Name) -> bool {
    is_built_in(namespace) || matches!(snapshot.get(namespace), Some(Entry::Namespace))
}

/// The shortest SQL for a table's `name`, under the default settings.
pub(crate) fn as_written(name: &Name) -> String {
    let implied = name.parts().iter().zip([DEFAULT_CATALOG, DEFAULT_SCHEMA]);
    let implied = implied.take_while(|(part, default)| part == default).count();
    let parts: Vec<_> = name.parts()[implied..].iter().map(|part| identifier_text(part)).collect();
    parts.join(".")
}

/// Refuses a name that is taken, or whose schema or catalog does not exist.
pub(crate) fn check_free(snapshot: &Snapshot, name: &Name) -> Result<()> {
    let namespace = name.parent();
    match snapshot.get(name) {
        Some(Entry::Table(_)) => plan_err!("table {name} already exists"),
        Some(Entry::View(_)) => plan_err!("a view or an external table is already called {name}"),
        _ if is_reserved(name) => plan_err!("nothing can be created among the system's tables"),
        _ if has_namespace(snapshot, name) => plan_err!("{name} already exists"),
        _ if has_namespace(snapshot, &namespace) => Ok(()),
        _ if namespace.parts().len() == 1 => plan_err!("catalog {namespace} does not exist"),
        _ => plan_err!("schema {namespace} does not exist"),
    }
}

/// Resolves names by a session's default schema and its rule for letter case.
pub(crate) trait Names {
    fn default_namespace(&self) -> Name;
    fn identifier(&self, name: &Ident) -> String;
    fn resolve(&self, reference: TableReference) -> Name;
    fn table_name(&self, name: &ObjectName) -> Result<Name>;

    fn column_name(&self, name: &ObjectName) -> Result<String> {
        match &name.0[..] {
            [ObjectNamePart::Identifier(name)] => Ok(self.identifier(name)),
            _ => plan_err!("{name} is not the name of a column"),
        }
    }

    fn schema_name(&self, name: &ObjectName) -> Result<Name> {
        match &name.0[..] {
            [ObjectNamePart::Identifier(schema)] => {
                Ok(self.default_namespace().parent().child(&self.identifier(schema)))
            }
            [ObjectNamePart::Identifier(catalog), ObjectNamePart::Identifier(schema)] => {
                Ok(Name::new([self.identifier(catalog), self.identifier(schema)]))
            }
            _ => plan_err!("{name} is not the name of a schema"),
        }
    }
}

impl Names for SessionState {
    fn default_namespace(&self) -> Name {
        let defaults = &self.config_options().catalog;
        Name::new([&defaults.default_catalog, &defaults.default_schema])
    }

    fn identifier(&self, name: &Ident) -> String {
        IdentNormalizer::new(self.config_options().sql_parser.enable_ident_normalization)
            .normalize(name.clone())
    }

    fn resolve(&self, reference: TableReference) -> Name {
        let defaults = &self.config_options().catalog;
        let full = reference.resolve(&defaults.default_catalog, &defaults.default_schema);
        Name::new([&*full.catalog, &*full.schema, &*full.table])
    }

    fn table_name(&self, name: &ObjectName) -> Result<Name> {
        let folds_case = self.config_options().sql_parser.enable_ident_normalization;
        Ok(self.resolve(object_name_to_table_reference(name.clone(), folds_case)?))
    }
}
