//! Tables and snapshots in memory. What reaches the disk is tested through SQL, in the root package.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field};

use crate::{Catalog, Column, Entry, Error, Name, NewRows, Store, Table};

fn empty_table() -> Table {
    let column = |name| Column {
        field: Arc::new(Field::new(name, DataType::Int64, true)),
        default: None,
        most_characters: None,
    };
    Table::new(vec![column("a"), column("b")]).unwrap()
}

fn appended(table: &Table, store: &Store, values: impl IntoIterator<Item = i64>) -> Table {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    let mut rows = NewRows::new(store, table.schema().clone());
    rows.push(&RecordBatch::try_new(table.schema().clone(), vec![values; 2]).unwrap()).unwrap();
    table.with_rows(store, rows).unwrap()
}

fn first_column(table: &Table) -> Vec<i64> {
    let chunks = table.segments().iter().map(|segment| segment.chunks()[0].values().unwrap());
    chunks.flat_map(|values| values.as_primitive::<Int64Type>().values().to_vec()).collect()
}

#[test]
fn single_rows_merge_like_a_binary_counter_and_keep_their_order() {
    let store = Store::default();
    let table = (0..100).fold(empty_table(), |table, value| appended(&table, &store, [value]));
    assert_eq!(Vec::from_iter(table.segments().iter().map(|it| it.rows())), [64, 32, 4]);
    assert_eq!(first_column(&table), Vec::from_iter(0..100));
}

#[test]
fn a_chunk_keeps_its_id_for_as_long_as_its_values_stand() {
    let store = Store::default();
    let table = appended(&appended(&empty_table(), &store, 0..8), &store, 8..10);
    let ids = |table: &Table| Vec::from_iter(table.segments().iter().map(|it| it.chunks()[0].id()));
    assert_eq!(ids(&table.without_column(&store, 1)), ids(&table));
    let shorter = table.without_rows(&store, &[9]).unwrap();
    assert_eq!(first_column(&shorter), Vec::from_iter(0..9));
    assert!(ids(&shorter)[0] == ids(&table)[0] && ids(&shorter)[1] != ids(&table)[1]);
}

#[test]
fn a_namespace_lists_its_own_children_and_is_removed_with_all_below_it() {
    let mut snapshot = Catalog::default().snapshot();
    for parts in [&["a"][..], &["a", "b"], &["a", "b", "c"], &["ab"]] {
        snapshot.put(Name::new(parts.iter().copied()), Entry::Namespace);
    }
    assert_eq!(Vec::from_iter(snapshot.children(&Name::new(["a"])).map(Name::last)), ["b"]);
    let before = snapshot.clone();
    snapshot.remove(&Name::new(["a"]));
    assert_eq!(Vec::from_iter(snapshot.children(&Name::default()).map(Name::last)), ["ab"]);
    assert!(before.get(&Name::new(["a", "b", "c"])).is_some());
}

#[test]
fn a_commit_from_an_old_snapshot_is_a_conflict() {
    let catalog = Catalog::default();
    let base = catalog.snapshot();
    let with = |name| {
        let mut next = base.clone();
        next.put_table(Name::new([name]), empty_table());
        next
    };
    catalog.commit(&base, with("first")).unwrap();
    assert!(matches!(catalog.commit(&base, with("second")), Err(Error::Conflict)));
    assert_eq!(catalog.snapshot().tables().count(), 1);
}
