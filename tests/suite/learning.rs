//! TRAIN: seeds, cancelling, and the examples on public data.

use std::time::Duration;

use gemmdb::Database;

use crate::support::{Way, command, query, stdout_of, test_data};

const TABLES: &str = "CREATE OR REPLACE TABLE items AS SELECT value AS id, random_vector(4, value) AS f FROM range(50);
    CREATE OR REPLACE TABLE pairs AS SELECT value % 50 AS a, value * 7 % 47 AS b, value % 3 AS score FROM range(20000)";
const TRAIN: &str = "TRAIN items.f MINIMIZE (SELECT avg(power(score - inner_product(x.f, y.f), 2))
    FROM pairs JOIN items x ON x.id = a JOIN items y ON y.id = b)";

#[test]
fn a_seed_gives_the_same_model_on_any_number_of_threads() {
    let database = Database::in_memory().unwrap();
    for way in Way::available(&database).into_iter().skip(1) {
        let model = |seed, threads| {
            query(
                &database,
                &format!("{}; SET compute.threads = {threads}; {TABLES}", way.settings()),
            );
            query(
                &database,
                &format!(
                    "{TRAIN} WITH (steps = 5, batch_table = pairs, batch_rows = 9000, seed = {seed})"
                ),
            );
            let last = database.decisions().pop().unwrap();
            assert_eq!((last.op, last.device), ("train", way.device()));
            query(&database, "SELECT f FROM items ORDER BY id")
        };
        assert_eq!(model(1, 1), model(1, 3));
        assert_ne!(model(1, 1), model(2, 1));
    }
}

#[test]
fn a_training_that_is_dropped_changes_nothing() {
    let database = Database::in_memory().unwrap();
    query(&database, TABLES);
    let before = query(&database, "FROM items");
    let (task, handle) = gemmdb::frontend::InterruptibleTask::on(&database);
    let endless = async move || {
        handle.sql(&format!("{TRAIN} WITH (steps = 1000000000)"), &[]).await.map(drop)
    };
    let has_begun = |_| {
        std::thread::sleep(Duration::from_millis(10));
        !query(&database, "SELECT 1 FROM system.progress WHERE epoch = 3").is_empty()
    };
    assert!(task.run(endless, has_begun).flatten().is_err());
    assert_eq!(query(&database, "FROM items"), before);
    assert_eq!(query(&database, &format!("{TRAIN} WITH (steps = 2)")).len(), 2);
}

/// The figure that an example prints last.
fn figure_of(example: &str, folder: &std::path::Path) -> f64 {
    let script = std::path::absolute(format!("examples/{example}.sql")).unwrap();
    let printed =
        stdout_of(command().current_dir(folder).args(["--format", "csv", "-f"]).arg(script));
    printed.lines().last().unwrap().parse().unwrap()
}

#[test]
fn the_classifier_learns_its_rings() {
    assert!(figure_of("classifier", ".".as_ref()) > 0.95);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "they need `cargo test --release`")]
fn the_examples_reach_their_figures_on_public_data() {
    let Some(data) = test_data() else { return };
    assert!(figure_of("movielens", &data) < 0.89);
    assert!(figure_of("attention", &data) >= 0.80);
}
