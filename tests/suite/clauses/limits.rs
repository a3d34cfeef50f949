//! A test's thread has a stack of only 2 MiB. An exponential case would never end.

use super::database;
use crate::support::{query, refusal};

/// `inner`, put `depth` times in the place of the `@` of `around`.
fn nested(around: &str, inner: &str, depth: usize) -> String {
    let (before, after) = around.split_once('@').unwrap();
    format!("{}{inner}{}", before.repeat(depth), after.repeat(depth))
}

/// `c0` to `c{count}`, each defined by `step` from the `@` before it.
fn ctes(step: &str, count: usize) -> String {
    let steps =
        (0..count).map(|at| format!(", c{} AS ({})", at + 1, step.replace('@', &format!("c{at}"))));
    format!("WITH c0 AS (SELECT n FROM t){} SELECT n FROM c{count}", steps.collect::<String>())
}

#[test]
fn deep_expressions_are_answered() {
    let database = database();
    for (around, inner, depth, answer) in [
        ("CAST(@ AS INT)", "n", 60, "4"),
        ("(@)", "n", 60, "4"),
        ("coalesce(@, 0)", "n", 60, "4"),
        ("coalesce(@ + 1, 1 / (n - 4))", "n", 30, "34"),
        ("ifnull(@, 0)", "n", 60, "4"),
        ("nullif(@, 0)", "n", 60, "4"),
        ("pow(@, 1)", "n", 60, "4.0"),
        ("(@ BETWEEN true AND true)", "(n > 0)", 40, "true"),
        ("(@ IN (true, NULL))", "(n > 0)", 40, "true"),
        ("CASE WHEN n > 0 THEN @ END", "n", 60, "4"),
        ("CASE WHEN n < 0 THEN n + 1 ELSE abs(@) END", "n", 30, "4"),
        ("CASE WHEN @ > 0 THEN n END", "n", 9, "4"),
        ("CASE WHEN n > 0 THEN abs(@) END", "n", 8, "4"),
        ("NOT @", "n > 0", 60, "true"),
        ("(SELECT @)", "4", 30, "4"),
        ("(SELECT max(n) FROM t WHERE n <= @)", "5", 30, "4"),
        ("@ + v", "v", 900, "[901.0, 1802.0]"),
        ("@ - 0.5 * v", "v", 100, "[-49.0, -98.0]"),
        ("@ + n", "n", 300, "1204"),
        ("@ ^ 1", "n", 300, "4.0"),
        ("@ OR n = 0", "n = 4", 990, "true"),
    ] {
        let sql = format!("SELECT {} AS x FROM t WHERE n = 4", nested(around, inner, depth));
        assert_eq!(query(&database, &sql), [answer], "{around}");
    }
}

#[test]
fn long_queries_are_answered() {
    let database = database();
    let chain = |operator: &str, count| {
        (0..count).map(|n| format!("SELECT {} AS n", n % 100)).collect::<Vec<_>>().join(operator)
    };
    let list = (5..20_000).map(|n| n.to_string()).collect::<Vec<_>>().join(", ");
    let joins = (0..40).map(|at| format!(" JOIN t t{at} ON t{at}.n = t.n")).collect::<String>();
    for (sql, count_and_sum) in [
        (chain(" UNION ALL ", 5000), "5000 247500"),
        (chain(" UNION ", 300) + " UNION ALL " + &chain(" UNION ALL ", 20), "120 5140"),
        (format!("SELECT value AS n FROM range(101) EXCEPT {}", chain(" EXCEPT ", 300)), "1 100"),
        (nested("@ INTERSECT SELECT n FROM t", "SELECT 6 AS n", 100), "1 6"),
        (format!("SELECT n FROM t WHERE n IN ({list})"), "1 6"),
        (format!("SELECT t.n FROM t{joins}"), "2 10"),
        (nested("SELECT n FROM (@)", "SELECT n FROM t", 60), "2 10"),
        (ctes("SELECT n + 1 AS n FROM @", 200), "2 410"),
        (ctes("SELECT n + n - n AS n FROM @", 40) + " WHERE n > 4", "1 6"),
        (ctes("SELECT n FROM @ UNION ALL SELECT n FROM @", 6), "128 640"),
    ] {
        let answer = query(&database, &format!("SELECT count(*), sum(n) FROM ({sql})"));
        assert_eq!(answer, [count_and_sum], "{sql:.200}");
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let database = database();
    let select = |around, inner, depth| format!("SELECT {} FROM t", nested(around, inner, depth));
    for (sql, cause) in [
        (nested("EXPLAIN @", "SELECT 1", 100_000), "more than 1000"),
        (nested("EXPLAIN @", "SELECT 1", 900), "cannot explain an EXPLAIN"),
        (select("INTERVAL @", "'1'", 100_000), "nested"),
        (select("NOT @", "true", 900), "nested"),
        (select("- @", "n", 900), "nested"),
        (select("CASE WHEN true THEN @ END", "n", 10_000), "nested"),
        (select("CAST(@ AS INT)", "n", 10_000), "nested"),
        (select("CAST(@ AS INT)", "n +", 60), "syntax error"),
        (select("CASE WHEN true THEN @ END", "n +", 60), "syntax error"),
        (select("position(@, s)", "s", 60), "nested"),
        (select("CASE WHEN n > 0 THEN abs(@) END", "n", 30), "nested in itself"),
        (select("(true = ALL ([@]))", "true", 20), "nested in itself"),
        (select("map(1, @)", "1", 60), "nested in itself"),
        (format!("SELECT NULL::{}", nested("STRUCT<a INT, b @>", "INT", 10_000)), "nested"),
        (format!("SELECT NULL::{}", nested("@[]", "INT", 400)), "nested"),
        (nested("SELECT * FROM (((@) a CROSS JOIN t))", "SELECT 1", 20), "nested"),
        (nested("@ PIVOT (sum(n) FOR s IN ('a'))", "FROM t", 10_000), "more than 1000"),
        (nested("@ |> SELECT n, s", "FROM t", 10_000), "stages"),
        (nested("@, t", "SELECT 1 FROM t", 10_000), "stages"),
        (nested("@ UNION SELECT 1 EXCEPT SELECT 2", "SELECT 1", 2000), "stages"),
        (ctes("SELECT n FROM @", 5000), "stages"),
        (ctes("SELECT a.n FROM @ a, @ b", 60), "more than 20000 tables"),
    ] {
        let message = refusal(&database, &sql);
        assert!(message.contains(cause), "{sql:.200}: {message:.200}");
    }
}
