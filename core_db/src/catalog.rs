use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Error, NewRows, Result, Segment, SegmentId, Table};

/// A table's name, within a namespace such as an SQL schema.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// The group of tables.
    pub namespace: String,
    /// The name within the group.
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.table)
    }
}

/// Every table at one moment. Later writes do not show in it.
#[derive(Debug, Clone, Default)]
pub struct Snapshot(Arc<BTreeMap<TableName, Arc<Table>>>);

impl Snapshot {
    /// The table called `name`.
    pub fn table(&self, name: &TableName) -> Result<&Arc<Table>> {
        self.0.get(name).ok_or_else(|| Error::NoSuchTable(name.clone()))
    }

    /// The names of all tables, in order.
    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.0.keys()
    }

    /// The segment that `floats` is a view of. They cannot change while it lives.
    pub fn segment_holding(&self, floats: &[u8]) -> Option<&Arc<Segment>> {
        self.0.values().flat_map(|table| table.segments()).find(|segment| segment.holds(floats))
    }
}

/// The current version of each table. Every write is atomic.
#[derive(Debug, Default)]
pub struct Catalog(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    tables: Snapshot,
    segments_made: u64,
}

impl Catalog {
    /// The tables as they are now.
    pub fn snapshot(&self) -> Snapshot {
        self.0.lock().tables.clone()
    }

    /// Makes a table of `rows`. One that has the name already is an error, unless `replace`.
    pub fn create(&self, name: &TableName, mut rows: NewRows, replace: bool) -> Result<()> {
        rows.join_pending()?;
        let mut state = self.0.lock();
        if !replace && state.tables.table(name).is_ok() {
            return Err(Error::TableExists(name.clone()));
        }
        state.put(name, &Table::empty(rows.schema().clone()), rows)
    }

    /// Adds `rows` to the end of a table.
    pub fn append(&self, name: &TableName, mut rows: NewRows) -> Result<()> {
        rows.join_pending()?;
        let mut state = self.0.lock();
        let table = state.tables.table(name)?.clone();
        if table.schema() != rows.schema() {
            return Err(Error::ColumnsChanged(name.clone()));
        }
        state.put(name, &table, rows)
    }

    /// Removes the tables whose names are `doomed`.
    pub fn drop_tables(&self, doomed: impl Fn(&TableName) -> bool) {
        Arc::make_mut(&mut self.0.lock().tables.0).retain(|name, _| !doomed(name));
    }
}

impl State {
    fn put(&mut self, name: &TableName, earlier: &Table, rows: NewRows) -> Result<()> {
        let table = earlier.with(rows, || {
            self.segments_made += 1;
            SegmentId(self.segments_made)
        })?;
        Arc::make_mut(&mut self.tables.0).insert(name.clone(), Arc::new(table));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::types::Float32Type;
    use arrow_array::{ArrayRef, Float32Array, RecordBatch};

    use super::*;

    fn name() -> TableName {
        TableName { namespace: "public".into(), table: "t".into() }
    }

    fn rows(column: &str, values: impl IntoIterator<Item = f32>) -> NewRows {
        let values: ArrayRef = Arc::new(Float32Array::from_iter_values(values));
        let batch = RecordBatch::try_from_iter([(column, values)]).unwrap();
        let mut rows = NewRows::new(batch.schema());
        rows.push(&batch).unwrap();
        rows
    }

    fn contents(snapshot: &Snapshot) -> Vec<f32> {
        let segments = snapshot.table(&name()).unwrap().segments().iter();
        segments
            .flat_map(|segment| {
                segment.rows().column(0).as_primitive::<Float32Type>().values().to_vec()
            })
            .collect()
    }

    #[test]
    fn a_snapshot_outlasts_writes_and_refused_writes_change_nothing() {
        let catalog = Catalog::default();
        catalog.create(&name(), rows("v", [1.0]), false).unwrap();
        let before = catalog.snapshot();
        catalog.append(&name(), rows("v", [2.0])).unwrap();
        assert!(matches!(
            catalog.create(&name(), rows("v", [3.0]), false),
            Err(Error::TableExists(_))
        ));
        assert!(matches!(catalog.append(&name(), rows("w", [3.0])), Err(Error::ColumnsChanged(_))));
        assert_eq!((contents(&before), contents(&catalog.snapshot())), (vec![1.0], vec![1.0, 2.0]));
    }

    #[test]
    fn single_rows_merge_in_order_under_new_ids() {
        let catalog = Catalog::default();
        catalog.create(&name(), rows("v", []), false).unwrap();
        let mut last_ids = std::collections::HashSet::new();
        for value in 0..1000 {
            catalog.append(&name(), rows("v", [value as f32])).unwrap();
            assert!(last_ids.insert(
                catalog.snapshot().table(&name()).unwrap().segments().last().unwrap().id()
            ));
        }
        assert!(catalog.snapshot().table(&name()).unwrap().segments().len() <= 10);
        assert_eq!(
            contents(&catalog.snapshot()),
            (0..1000).map(|value| value as f32).collect::<Vec<_>>()
        );
    }

    #[test]
    fn a_view_of_a_segment_is_told_from_a_copy() {
        let catalog = Catalog::default();
        catalog.create(&name(), rows("v", [1.0, 2.0, 3.0]), false).unwrap();
        let snapshot = catalog.snapshot();
        let segment = &snapshot.table(&name()).unwrap().segments()[0];
        let view = segment
            .rows()
            .column(0)
            .as_primitive::<Float32Type>()
            .values()
            .slice(1, 2)
            .into_inner();
        assert_eq!(snapshot.segment_holding(&view).map(|found| found.id()), Some(segment.id()));
        let copy = view.to_vec();
        assert!(snapshot.segment_holding(&copy).is_none());
    }
}
