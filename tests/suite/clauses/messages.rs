use super::{cases, database};
use crate::support::{query, refusal, try_query};

const FOREIGN: [&str; 14] = [
    " { ",
    "Some(",
    "Span(",
    "Location(",
    "Exec:",
    "TableScan:",
    "DataFusion",
    "github.com",
    "Internal error",
    "during planning",
    "Candidate functions",
    "UserDefined",
    "Signature",
    "Arrow error",
];

fn assert_plain(sql: &str, message: &str) {
    let is_plain = !FOREIGN.iter().any(|sign| message.contains(sign));
    assert!(is_plain && (10..500).contains(&message.len()), "{sql}: {message}");
}

#[test]
fn no_mistake_is_reported_in_the_words_of_rust() {
    let database = database();
    for sql in cases("mistakes.sql") {
        assert_plain(&sql, &refusal(&database, &sql));
    }
}

#[test]
fn nor_is_any_call_with_arguments_of_the_wrong_kinds() {
    let database = database();
    let names = "SELECT DISTINCT routine_name FROM information_schema.routines
                 WHERE function_type <> 'TABLE' ORDER BY 1";
    let names = query(&database, names);
    assert!(names.len() > 200);
    for (name, arguments) in names.iter().zip(["r", "v, d", "d, r, n"].iter().cycle()) {
        let sql = format!("SELECT \"{name}\"({arguments}) FROM t");
        if let Err(failure) = try_query(&database, &sql, &[]) {
            assert_plain(&sql, &failure.to_string());
        }
    }
}

#[test]
fn types_have_their_sql_names_and_quoted_text_stays() {
    let database = database();
    for (sql, expected) in [
        ("SELECT sqrt(d) FROM t", "sqrt(DATE) is not a valid call"),
        ("SELECT v LIKE s FROM t", "FLOAT[2] and VARCHAR"),
        (
            "SELECT CAST('Int64 Some(A { b: 1 })' AS INT)",
            "'Int64 Some(A { b: 1 })' to value of INT",
        ),
        ("SELECT INTERVAL n DAY FROM t", "got: \"t.n\""),
        ("SELECT n FROM t WHERE rank() OVER () = 1", "QUALIFY"),
    ] {
        let message = refusal(&database, sql);
        assert!(message.contains(expected), "{sql}: {message}");
    }
}
