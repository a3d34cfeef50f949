//! `docs/functions.md` is made from `system.functions`, with the answers that its examples give.

use std::collections::BTreeSet;
use std::fmt::Write;

use gemmdb::Database;
use gemmdb::datafusion::prelude::SessionContext;

use crate::support::{cells, query};

const PAGE: &str = "docs/functions.md";
const OPENING: &str = "\
<!-- Made from the functions' own documentation by `GEMMDB_UPDATE_DOCS=1 cargo test manual`. -->

# Functions

These come on top of [DataFusion's](https://datafusion.apache.org/user-guide/sql/). `system.functions` and the shell's `.help NAME` have
the same text. The rules that they share are under [SQL](sql.md), [search](search.md), [graphs](graphs.md) and [files](files.md).
";

#[test]
fn the_reference_has_what_the_examples_give() {
    let database = Database::in_memory().unwrap();
    let entries = database.sql_blocking("SELECT * FROM system.functions", &[]).unwrap();
    let mut page = String::from(OPENING);
    for topic in cells(&entries.collect_blocking().unwrap()).chunk_by(|a, b| a[1] == b[1]) {
        write!(page, "\n## {}\n", topic[0][1]).unwrap();
        for [name, _, call, about, example] in topic.iter().map(|row| row.first_chunk().unwrap()) {
            assert!(example.contains(&format!("{name}(")), "{name} is not in its example");
            let answer = query(&database, example).join("\n-- ");
            write!(page, "\n### {name}\n\n`{call}`\n\n{about}\n\n").unwrap();
            write!(page, "```sql\n{example};\n-- {answer}\n```\n").unwrap();
        }
    }
    if std::env::var_os("GEMMDB_UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let written = std::fs::read_to_string(PAGE).unwrap();
    let difference = written.lines().zip(page.lines()).find(|(old, new)| old != new);
    assert_eq!((difference, written.lines().count()), (None, page.lines().count()));
}

/// Rebuilding a session registers each function again under all its names, in any order.
#[test]
fn no_function_has_lost_a_name_to_another() {
    let context = SessionContext::new();
    gemmdb::extend_session(&context).unwrap();
    let state = context.state();
    let (scalars, aggregates) = (state.scalar_functions(), state.aggregate_functions());
    for function in scalars.values() {
        let mut names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        assert!(names.all(|name| scalars[name] == *function), "{}", function.name());
    }
    for function in aggregates.values() {
        let mut names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        assert!(names.all(|name| aggregates[name] == *function), "{}", function.name());
    }
}

#[test]
fn every_function_is_in_the_reference() {
    let names = |context: &SessionContext| -> BTreeSet<String> {
        let state = context.state();
        let calls = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        calls
            .chain(state.window_functions().keys())
            .chain(state.table_functions().keys())
            .cloned()
            .collect()
    };
    let context = SessionContext::new();
    let page = std::fs::read_to_string(PAGE).unwrap();
    let before = names(&context);
    gemmdb::extend_session(&context).unwrap();
    let ours = &names(&context) - &before;
    assert!(ours.contains("gemm"));
    for name in ours {
        assert!(
            page.contains(&format!("### {name}\n")) || page.contains(&format!("`{name}`")),
            "{name}"
        );
    }
}
