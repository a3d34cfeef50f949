use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::reads::Read;
use crate::{Chunk, Reads, Table};

/// The path to an entry: its namespaces from the outermost, then its own name.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<[String]>);

impl Name {
    /// The name with these parts. With none, it is the namespace of everything.
    pub fn new(parts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(parts.into_iter().map(Into::into).collect())
    }

    /// The parts, outermost first.
    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// The innermost part.
    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// The name of `part` within this namespace.
    pub fn child(&self, part: &str) -> Self {
        Self::new(self.0.iter().map(String::as_str).chain([part]))
    }

    /// The namespace that this is in.
    pub fn parent(&self) -> Self {
        Self::new(&self.0[..self.0.len().saturating_sub(1)])
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.last())
    }
}

/// What a name stands for.
#[derive(Debug, Clone)]
pub enum Entry {
    /// A group of names, such as an SQL schema.
    Namespace,
    /// Stored rows.
    Table(Arc<Table>),
    /// Rows that are computed or read from elsewhere at each use.
    View(Arc<View>),
}

/// A definition that is kept as text.
#[derive(Debug)]
pub struct View {
    /// The statement that made it.
    pub sql: String,
    /// Where the short names in `sql` are looked up.
    pub namespace: Name,
    /// As for a [`Table`].
    pub is_temporary: bool,
}

impl Entry {
    /// The table, if it is one.
    pub fn as_table(&self) -> Option<&Arc<Table>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// Whether it belongs to one handle, and is never committed.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Namespace => false,
            Self::Table(table) => table.is_temporary,
            Self::View(view) => view.is_temporary,
        }
    }

    fn is_same_version(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Namespace, Self::Namespace) => true,
            (Self::Table(one), Self::Table(other)) => Arc::ptr_eq(one, other),
            (Self::View(one), Self::View(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

/// The whole database at one moment. A change to it shows in no clone.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    entries: Arc<BTreeMap<Name, Entry>>,
    reads: Option<Reads>,
}

impl Snapshot {
    /// This snapshot, whose lookups and those of its clones are added to `reads`.
    pub fn noting(&self, reads: &Reads) -> Self {
        Self { entries: self.entries.clone(), reads: Some(reads.clone()) }
    }

    fn note(&self, read: impl FnOnce() -> Read) {
        if let Some(reads) = &self.reads {
            reads.0.lock().insert(read());
        }
    }

    /// What `name` stands for.
    pub fn get(&self, name: &Name) -> Option<&Entry> {
        self.note(|| Read::Entry(name.clone()));
        self.entries.get(name)
    }

    /// The table called `name`.
    pub fn table(&self, name: &Name) -> Option<&Arc<Table>> {
        self.get(name)?.as_table()
    }

    /// Every table, in order of name.
    pub fn tables(&self) -> impl Iterator<Item = (&Name, &Arc<Table>)> {
        self.entries.iter().filter_map(|(name, entry)| Some((name, entry.as_table()?)))
    }

    /// The names directly within `namespace`, in order.
    pub fn children(&self, namespace: &Name) -> impl Iterator<Item = &Name> {
        self.note(|| Read::Listing(namespace.clone()));
        let later = self.entries.range::<Name, _>(namespace..).map(|(name, _)| name);
        later
            .take_while(|name| name.0.starts_with(&namespace.0))
            .filter(|name| name.0.len() == namespace.0.len() + 1)
    }

    /// Makes `name` stand for `entry`.
    pub fn put(&mut self, name: Name, entry: Entry) {
        Arc::make_mut(&mut self.entries).insert(name, entry);
    }

    /// Makes `name` stand for `table`.
    pub fn put_table(&mut self, name: Name, table: Table) {
        self.put(name, Entry::Table(Arc::new(table)));
    }

    /// Removes `name`, and all that is within it.
    pub fn remove(&mut self, name: &Name) {
        Arc::make_mut(&mut self.entries).retain(|other, _| !other.0.starts_with(&name.0));
    }

    /// Whether one is an unchanged clone of the other.
    pub fn is_same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entries, &other.entries)
    }

    /// The chunk that `floats` is a view of. They cannot change while it lives.
    pub fn chunk_holding(&self, floats: &[u8]) -> Option<&Arc<Chunk>> {
        let segments = self.tables().flat_map(|(_, table)| table.segments());
        segments.flat_map(|segment| segment.chunks()).find(|chunk| chunk.holds(floats))
    }

    /// The names that stand for something else in `other`, or for nothing in one of the two.
    pub fn differences(&self, other: &Self) -> Vec<Name> {
        let own = self.not_in(other).map(|(name, _)| name);
        let theirs = other.entries.keys().filter(|name| !self.entries.contains_key(name));
        own.chain(theirs).cloned().collect()
    }

    /// Makes `name` stand for what it does in `other`, or for nothing.
    pub fn adopt(&mut self, name: &Name, other: &Self) {
        let entries = Arc::make_mut(&mut self.entries);
        match other.entries.get(name) {
            Some(entry) => entries.insert(name.clone(), entry.clone()),
            None => entries.remove(name),
        };
    }

    /// This snapshot with all entries of `other`, which hide its own of the same names.
    pub fn behind(&self, other: &Self) -> Self {
        let mut both = self.clone();
        other.entries.keys().for_each(|name| both.adopt(name, other));
        both
    }

    pub(crate) fn has_same(&self, other: &Self, name: &Name) -> bool {
        match (self.entries.get(name), other.entries.get(name)) {
            (Some(own), Some(theirs)) => own.is_same_version(theirs),
            (own, theirs) => own.is_none() && theirs.is_none(),
        }
    }

    /// The entries that `other` lacks, or has in another version.
    pub(crate) fn not_in<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Name, &'a Entry)> {
        self.entries.iter().filter(|(name, _)| !self.has_same(other, name))
    }
}
