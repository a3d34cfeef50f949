//! Random statements, and what each must do to a database of integer columns.

use std::collections::BTreeMap;

use core_db::{Name, Snapshot};
use gemmdb::arrow::array::AsArray;
use gemmdb::arrow::datatypes::Int64Type;
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;

const TABLES: [&str; 3] = ["a", "b", "c"];
/// Enough rows to be written to a file before their commit.
const MANY_ROWS: i64 = 70_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model {
    /// Those with a name of one letter. A view has no columns.
    tables: BTreeMap<String, Table>,
    /// The rows of other tables, which no statement names, as text.
    others: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Table {
    has_key: bool,
    /// `id`, `n`, and perhaps `extra`.
    columns: usize,
    /// In order of `id`, which never repeats.
    rows: Vec<Vec<i64>>,
}

impl Table {
    fn of(ids: std::ops::Range<i64>, has_key: bool) -> Self {
        Self { has_key, columns: 2, rows: ids.map(|id| vec![id, 0]).collect() }
    }
}

impl Model {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut model = Self::default();
        if snapshot.get(&Name::new(["datafusion", "public", "v"])).is_some() {
            model.tables.insert("v".into(), Table::default());
        }
        for (name, table) in snapshot.tables() {
            let (columns, mut rows) = (table.columns().len(), Vec::new());
            for segment in table.segments() {
                let values =
                    Vec::from_iter((0..columns).map(|at| segment.live_values(at).unwrap()));
                if !TABLES.contains(&name.last()) {
                    model.others += &format!("{name} {values:?}");
                    continue;
                }
                let row = |row| {
                    values.iter().map(|it| it.as_primitive::<Int64Type>().value(row)).collect()
                };
                rows.extend((0..segment.live_rows()).map(row));
            }
            for index in &table.indexes {
                let chunks =
                    table.segments().iter().map(|it| &it.chunks()[index.definition.column]);
                let parts = chunks.flat_map(|chunk| index.parts_of(chunk)).chain(index.model());
                let arrays = parts.flat_map(|part| part.chunks()).map(|it| it.values().unwrap());
                model.others += &format!("{:?} {:?}", index.definition, Vec::from_iter(arrays));
            }
            if TABLES.contains(&name.last()) {
                rows.sort();
                model.tables.insert(
                    name.last().into(),
                    Table { has_key: table.keys().count() > 0, columns, rows },
                );
            }
        }
        model
    }

    /// Applies a random statement or transaction, and gives its SQL.
    pub fn step(&mut self, random: &mut TestRng) -> String {
        match random.random_range(0..9) {
            0 | 1 => {
                format!("BEGIN; {}; {}; COMMIT", self.statement(random), self.statement(random))
            }
            2 => format!("BEGIN; {}; ROLLBACK", self.clone().statement(random)),
            3 => "CHECKPOINT".into(),
            _ => self.statement(random),
        }
    }

    fn statement(&mut self, random: &mut TestRng) -> String {
        let [name, other] = [(); 2].map(|()| TABLES[random.random_range(0..TABLES.len())]);
        let (n, kind) = (random.random_range(2..9), random.random_range(0..16));
        let is_other_free = !self.tables.contains_key(other);
        let Some(table) = self.tables.get_mut(name).filter(|_| kind != 0) else {
            let key = if n > 3 { "PRIMARY KEY" } else { "" };
            self.tables.insert(name.into(), Table::of(0..2 * n, n > 3));
            return format!(
                "CREATE OR REPLACE TABLE {name} (id BIGINT {key}, n BIGINT) AS SELECT value, 0 FROM range({})",
                2 * n
            );
        };
        match kind {
            1 => {
                self.tables.remove(name);
                format!("DROP TABLE {name}")
            }
            2 if is_other_free => {
                let table = self.tables.remove(name).unwrap();
                self.tables.insert(other.into(), table);
                format!("ALTER TABLE {name} RENAME TO {other}")
            }
            3..=5 => {
                table.rows.retain(|row| row[0] % n != 1);
                format!("DELETE FROM {name} WHERE id % {n} = 1")
            }
            6 | 7 => {
                table.rows.iter_mut().filter(|row| row[0] % 2 == 1).for_each(|row| row[1] += n);
                format!("UPDATE {name} SET n = n + {n} WHERE id % 2 = 1")
            }
            8 => {
                table.columns = 5 - table.columns;
                table.rows.iter_mut().for_each(|row| row.resize(table.columns, 7));
                let change = ["DROP COLUMN extra", "ADD COLUMN extra BIGINT NOT NULL DEFAULT 7"];
                format!("ALTER TABLE {name} {}", change[table.columns - 2])
            }
            9 => match self.tables.remove("v") {
                Some(_) => "DROP VIEW v".into(),
                None => {
                    self.tables.insert("v".into(), Table::default());
                    format!("CREATE VIEW v AS SELECT id FROM {name}")
                }
            },
            10 | 11 if !table.has_key => {
                table.has_key = true;
                format!("ALTER TABLE {name} ADD PRIMARY KEY (id)")
            }
            _ => {
                for id in n..3 * n {
                    match table.rows.binary_search_by_key(&id, |row| row[0]) {
                        Ok(at) => table.rows[at][1] += n,
                        Err(at) => table.rows.insert(at, [id, n, 7][..table.columns].to_vec()),
                    }
                }
                let source = format!("SELECT value AS id, {n} AS n FROM range({n}, {})", 3 * n);
                match table.has_key && kind % 2 == 0 {
                    true => format!("INSERT INTO {name} (id, n) {source} ON CONFLICT DO UPDATE SET n = n + excluded.n"),
                    false => format!(
                        "MERGE INTO {name} t USING ({source}) s USING (id) WHEN MATCHED THEN UPDATE SET n = t.n + s.n
                         WHEN NOT MATCHED THEN INSERT"
                    ),
                }
            }
        }
    }

    /// A transaction that writes a file long before it commits, and keeps two of its rows.
    pub fn large_step(&mut self) -> String {
        self.tables.insert("a".into(), Table::of(0..2, false));
        format!(
            "BEGIN; CREATE OR REPLACE TABLE a AS SELECT value AS id, 0 AS n FROM range({MANY_ROWS});
             DELETE FROM a WHERE id > 1; COMMIT"
        )
    }
}
