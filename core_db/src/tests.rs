//! Tables and snapshots in memory. What reaches the disk is tested through SQL, in the root package.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field};

use crate::{Catalog, Column, Entry, Error, Name, NewRows, Store, Table};

fn empty_table() -> Table {
    let column = |name| Column::from(Arc::new(Field::new(name, DataType::Int64, true)));
    Table::new(vec![column("a"), column("b")]).unwrap()
}

fn appended(table: &Table, store: &Store, values: impl IntoIterator<Item = i64>) -> Table {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    let mut rows = NewRows::new(store, table.schema().clone());
    rows.push(&RecordBatch::try_new(table.schema().clone(), vec![values; 2]).unwrap()).unwrap();
    table.with_rows(rows).unwrap().compacted(store)
}

fn first_column(table: &Table) -> Vec<i64> {
    let chunks = table.segments().iter().map(|segment| segment.live_values(0).unwrap());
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
    let shorter = table.without_rows(&[0, 9]).compacted(&store);
    assert_eq!(first_column(&shorter), Vec::from_iter(1..9));
    // The first segment has lost too few of its rows to be rewritten.
    assert!(ids(&shorter)[0] == ids(&table)[0] && ids(&shorter)[1] != ids(&table)[1]);
}

#[test]
fn a_change_to_one_row_of_a_large_segment_moves_it_and_a_change_to_many_keeps_their_places() {
    let store = Store::default();
    let table = appended(&empty_table(), &store, 0..20_000);
    let negated = |positions: std::ops::Range<u64>| {
        let values: ArrayRef =
            Arc::new(Int64Array::from_iter_values(positions.clone().map(|it| -(it as i64))));
        let positions: ArrayRef = Arc::new(UInt64Array::from_iter_values(positions));
        let batch = RecordBatch::try_from_iter([("a", values), ("position", positions)]).unwrap();
        let mut rows = NewRows::new(&store, batch.schema());
        rows.push(&batch).unwrap();
        table.with_changes(&store, &[0], &rows.into_table().unwrap()).unwrap()
    };
    let (changed, positions) = negated(5..6);
    assert_eq!(
        (positions, changed.rows(), first_column(&changed).pop()),
        (vec![20_000], 20_000, Some(-5))
    );
    assert_eq!(changed.segments()[0].chunks()[0].id(), table.segments()[0].chunks()[0].id());
    let (changed, positions) = negated(5..9000);
    assert_eq!((positions[0], changed.end(), first_column(&changed)[5]), (5, 20_000, -5));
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
