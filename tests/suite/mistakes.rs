//! Errors point at their place, and offer the name that was meant.

use gemmdb::Database;

use crate::support::{command, failure_of, query, try_query};

/// The message, and the text that is marked.
fn mistake(sql: &str) -> (String, Option<String>) {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE items (id BIGINT, price DOUBLE, v FLOAT[2])");
    query(&database, "PREPARE later AS SELECT sqrtt(1)");
    let error = try_query(&database, sql, &[]).unwrap_err();
    let marked = error.excerpt(sql).map(|excerpt| {
        let (line, marks) = excerpt.split_once('\n').unwrap();
        line.chars()
            .zip(marks.chars())
            .filter(|&(_, mark)| mark == '^')
            .map(|pair| pair.0)
            .collect()
    });
    (error.to_string(), marked)
}

#[test]
fn a_mistake_is_marked_and_a_near_name_offered() {
    for (sql, advice, place) in [
        ("SELECT * FROM itmes", "did you mean items?", "itmes"),
        ("SELECT * FROM decisions", "did you mean system.decisions?", "decisions"),
        ("INSERT INTO item VALUES (1)", "did you mean items?", "item"),
        ("SELECT 'prize';\n\tSELECT id, prize FROM items", "Did you mean 'items.price'?", "prize"),
        ("SELECT i.id, i.prize FROM items i", "Did you mean 'i.price'?", "i.prize"),
        ("SELECT id FROM items a, items b", "Ambiguous", "id"),
        ("SELECT l2_distanse(v, v) FROM items", "did you mean l2_distance?", "l2_distanse"),
        ("SELECT * FROM page_rank(items)", "did you mean pagerank?", "page_rank"),
        ("SELECT pagerank(items)", "SELECT * FROM pagerank(", "pagerank"),
        ("SELECT * FROM bfs(items)", "source", "bfs"),
        ("SELECT group_softmax(price) FROM items", "OVER", "group_softmax"),
        ("SELECT 1; SELECT gemm([[1, 2]], [[1, 2]])", "cannot multiply", "gemm"),
        ("SELECT 'é',, 2", "syntax error", ","),
    ] {
        let (message, marked) = mistake(sql);
        assert!(message.contains(advice), "{sql}: {message}");
        assert_eq!(marked.as_deref(), Some(place), "{sql}: {message}");
    }
}

#[test]
fn nothing_is_marked_or_offered_on_a_guess() {
    assert_eq!(mistake("SELECT * FROM elephants").0, "table or file 'elephants' not found");
    assert_eq!(mistake("EXECUTE later /* long enough to hold the place */").1, None);
    assert_eq!(mistake("SELECT gemm(eye(2), v), gemm(eye(3), v) FROM items").1, None);
}

#[test]
fn the_command_counts_lines_past_dot_commands_and_cuts_long_ones() {
    let sql = format!("SELECT 1;\n.timer off\nSELECT '{}', '表', nope", "x".repeat(500));
    let (_, message) = failure_of(command().args(["-c", &sql]));
    let excerpt = format!("line 3: …{}', '表', nope\n{}^^^^\n", "x".repeat(42), " ".repeat(60));
    assert!(message.ends_with(&excerpt), "{message}");
}
