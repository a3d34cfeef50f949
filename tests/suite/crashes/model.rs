//! Random statements, and what each must do to a database of integer columns.

use std::collections::BTreeMap;

use core_db::{Name, Snapshot};
use gemmdb::arrow::array::AsArray;
use gemmdb::arrow::datatypes::Int64Type;
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;

const TABLES: [&str; 3] = ["a", "b", "c"];
/// Enough rows to be written to a file before their commit.
const MANY_ROWS: i64 = 140_000;

/// The columns of each table, of which the first is `id`. A view has none.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model(BTreeMap<String, Vec<(String, Vec<i64>)>>);

impl Model {
    pub fn of(snapshot: &Snapshot) -> Self {
        let columns = |name: &Name| {
            let Some(table) = snapshot.table(name) else { return Vec::new() };
            let values = |position: usize| {
                let chunks = table.segments().iter().map(|segment| &segment.chunks()[position]);
                chunks
                    .flat_map(|chunk| chunk.values().unwrap().as_primitive::<Int64Type>().values())
                    .copied()
                    .collect()
            };
            let names = table.schema().fields().iter().map(|field| field.name().clone());
            names.zip((0..).map(values)).collect()
        };
        let schema = Name::new(["datafusion", "public"]);
        Self(snapshot.children(&schema).map(|name| (name.last().into(), columns(name))).collect())
    }

    /// Applies a random statement or transaction, and gives its SQL.
    pub fn step(&mut self, random: &mut TestRng) -> String {
        match random.random_range(0..8) {
            0 | 1 => {
                format!("BEGIN; {}; {}; COMMIT", self.statement(random), self.statement(random))
            }
            2 => format!("BEGIN; {}; ROLLBACK", self.clone().statement(random)),
            _ => self.statement(random),
        }
    }

    fn statement(&mut self, random: &mut TestRng) -> String {
        let [name, other] = [(); 2].map(|()| TABLES[random.random_range(0..TABLES.len())]);
        let n = random.random_range(2..6);
        let kind = random.random_range(0..12);
        let is_other_free = !self.0.contains_key(other);
        let Some(columns) = self.0.get_mut(name).filter(|_| kind != 0) else {
            self.0.insert(name.into(), vec![("id".into(), (0..n).collect())]);
            return format!("CREATE OR REPLACE TABLE {name} AS SELECT value AS id FROM range({n})");
        };
        let (ids, last) = (columns[0].1.clone(), columns.len() - 1);
        match kind {
            1 => {
                self.0.remove(name);
                format!("DROP TABLE {name}")
            }
            2 if is_other_free => {
                let columns = self.0.remove(name).unwrap();
                self.0.insert(other.into(), columns);
                format!("ALTER TABLE {name} RENAME TO {other}")
            }
            3 | 4 => {
                for (_, values) in columns {
                    let mut ids = ids.iter();
                    values.retain(|_| ids.next().unwrap() % n != 0);
                }
                format!("DELETE FROM {name} WHERE id IN (SELECT id FROM {name} WHERE id % {n} = 0)")
            }
            5 | 6 => {
                let (column, values) = &mut columns[last];
                values
                    .iter_mut()
                    .zip(ids)
                    .filter(|(_, id)| id % 2 == 1)
                    .for_each(|(value, _)| *value += n);
                format!("UPDATE {name} SET {column} = {column} + {n} WHERE id % 2 = 1")
            }
            7 if last == 0 => {
                columns.push(("extra".into(), vec![n; ids.len()]));
                format!("ALTER TABLE {name} ADD COLUMN extra BIGINT NOT NULL DEFAULT {n}")
            }
            7 => format!("ALTER TABLE {name} DROP COLUMN {}", columns.remove(last).0),
            8 => match self.0.remove("v") {
                Some(_) => "DROP VIEW v".into(),
                None => {
                    self.0.insert("v".into(), Vec::new());
                    format!("CREATE VIEW v AS SELECT id FROM {name}")
                }
            },
            _ => {
                columns.iter_mut().for_each(|(_, values)| values.extend(1..n));
                format!(
                    "INSERT INTO {name} SELECT {} FROM range(1, {n})",
                    ["value", "value, value + 0"][last]
                )
            }
        }
    }

    /// A transaction that writes a file long before it commits, and keeps two of its rows.
    pub fn large_step(&mut self) -> String {
        self.0.insert("a".into(), vec![("id".into(), vec![0, 1])]);
        format!(
            "BEGIN; CREATE OR REPLACE TABLE a AS SELECT value AS id FROM range({MANY_ROWS});
             DELETE FROM a WHERE id > 1; COMMIT"
        )
    }
}
