//! `grad` of random losses agrees with finite differences of the same query, on both devices.

use gemmdb::Database;
use proptest::prelude::RngCore;
use proptest::test_runner::TestRng;

use crate::support::{Way, query, seeded};

/// Sources repeat, some edges lead nowhere, and one node has a NULL.
const TABLES: &str = "
CREATE TABLE n AS SELECT value AS id, CASE WHEN value <> 4 THEN random_vector(3, value)::DOUBLE[3] END AS v,
    random_vector(1, 50 + value)[1]::DOUBLE AS s, random_vector(3, 90 + value)::DOUBLE[3] AS x, 1 + value % 3 AS label FROM range(8);
DELETE FROM n WHERE id = 2;
CREATE TABLE e AS SELECT value AS id, value % 7 AS src, value * 5 % 9 AS dst, 0.2 + value % 5 / 3.0 AS weight FROM range(22);
CREATE TABLE w AS SELECT value AS id, reshape(random_vector(9, value)::DOUBLE[9], [3, 3]) + 3 * eye(3) AS m FROM range(1, 4)";

/// Each trained column, with a direction to move it in.
const COLUMNS: [(&str, &str, &str); 3] = [
    ("n", "v", "random_vector(3, id + 20)::DOUBLE[3]"),
    ("n", "s", "random_vector(1, id + 30)[1]::DOUBLE"),
    ("w", "m", "reshape(random_vector(9, id + 40)::DOUBLE[9], [3, 3])"),
];

// In these forms `$v`, `$s`, `$m` and `$r` stand for a vector, a scalar, a matrix and a relation. Every relation has
// the columns `id, v, s, label`, and every expression sees one as `t`, beside a matrix `w.m`.

const VECTORS: &[&str] = &[
    "($v + $v)",
    "($v - $v * $s)",
    "($v / (2 + abs($v)))",
    "(-$v)",
    "tanh($v)",
    "sigmoid($v)",
    "relu($v + 0.1)",
    "exp(tanh($v))",
    "ln(1 + power($v, 2))",
    "sqrt(1 + $v * $v)",
    "power(1.5 + tanh($v), tanh($s))",
    "maximum($v, $s + 0.3)",
    "clip($v, -0.5, 0.4)",
    "softmax($v)",
    "log_softmax($v)",
    "normalize($v + 3)",
    "gemm($v, $m)",
    "gemm($m, $v, $v)",
    "gemm($v, transpose($m))",
    "diag($m)",
    "(($v)[2:3] || ($v)[1:1])",
    "(CASE WHEN $s > 0.05 THEN $v ELSE $v END)",
    "(CASE t.label WHEN 1 THEN $v WHEN 2 THEN $v END)",
    "coalesce($v, [1, 2, 3]::DOUBLE[3])",
    "(($m)[t.label])::DOUBLE[3]",
    "solve(w.m, $v)",
    "[coalesce(t.s, 0), 1.0, coalesce(t.s * t.s, 0)]::DOUBLE[3]",
];
const SCALARS: &[&str] = &[
    "($s * $s)",
    "($s / (1 + $s ^ 2))",
    "inner_product($v, $v)",
    "l2_distance($v, 2 + $v)",
    "l1_distance($v, 0.1 + $v)",
    "cosine_distance($v, $v + 1)",
    "norm($v + 2)",
    "norm($m)",
    "array_sum($v)",
    "array_avg($v)",
    "array_max($v)",
    "array_min($v)",
    "($v)[t.label]",
    "($v)[-1]",
    "($m)[2][3]",
    "sin($s) * cos($s) + atan($s)",
    "tan(tanh($s)) + sinh(tanh($s)) * cosh(tanh($s))",
    "exp(-abs($s + 0.1))",
    "log(2 + tanh($s))",
    "greatest($s, $s + 0.1)",
    "least($s, 0.2)",
    "coalesce($s, 0.5)",
    "det(w.m) / 20",
    "(CASE WHEN $s > 0.05 AND $s < 0.9 THEN $s WHEN t.v IS NULL THEN 1 ELSE 0.2 * $s END)",
    "(CASE WHEN t.s > 0 THEN ln(t.s) ELSE 0 END)",
    "(CASE WHEN argmax(t.v) = t.label THEN t.s ELSE -t.s END)",
    "(SELECT avg(s) FROM n)",
    "(SELECT max(s) FROM n WHERE n.label = t.label)",
    "array_sum(reshape($m, [9]))",
];
const MATRICES: &[&str] = &[
    "($m * 0.5 + $v)",
    "transpose($m)",
    "(gemm($m, $m) / 9)",
    "outer_product($v, $v)",
    "diag($v)",
    "tanh($m)",
    "inverse(w.m)",
    "cholesky(gemm(w.m, transpose(w.m)))",
    "(SELECT stack(v ORDER BY id) FROM n WHERE id > 4)::DOUBLE[3][3]",
    "(SELECT matrix_agg(label, 1 + id % 2, s, 3, 3) FROM n)::DOUBLE[3][3]",
];
const RELATIONS: &[&str] = &[
    "(SELECT t.id, $v AS v, $s AS s, t.label FROM $r t, w WHERE w.id = 1)",
    "(SELECT t.id, $v AS v, $s AS s, t.label FROM $r t JOIN w ON w.id = t.label)",
    "(SELECT e.id, a.v * b.s + e.weight AS v, inner_product(a.v, b.v) AS s, b.label FROM e JOIN $r a ON a.id = e.src JOIN $r b ON b.id = e.dst)",
    "(SELECT e.id, t.v, coalesce(t.s, e.weight) AS s, 1 + e.id % 3 AS label FROM e LEFT JOIN $r t ON t.id = e.dst)",
    "(SELECT e.dst AS id, sum(e.weight * t.v) AS v, avg(t.s) AS s, min(t.label) AS label FROM e JOIN $r t ON t.id = e.src GROUP BY 1)",
    "(SELECT id % 3 AS id, vec_max(v) - avg(v) AS v, min(s) + sum(s) FILTER (WHERE label > 1) / count(v) AS s, 1 AS label FROM $r t GROUP BY 1 HAVING count(v) > 0)",
    "(SELECT id, v * group_softmax(s) OVER (PARTITION BY label) AS v, s - avg(s) OVER () + var_pop(s) OVER (PARTITION BY label) AS s, label FROM $r t)",
    "(SELECT id, lag(v) OVER (ORDER BY id) AS v, s, label FROM $r t)",
    "(SELECT * FROM $r t WHERE s > -0.33 OR label = 1)",
    "(SELECT id, v, s, label FROM n ORDER BY s LIMIT 5)",
    "(SELECT * FROM $r t WHERE id IN (SELECT dst FROM e WHERE src > 1))",
    "(SELECT 2 * id AS id, v, s, label FROM $r t UNION ALL SELECT 2 * id + 1, x, 2 * s, label FROM n)",
    "(SELECT label AS id, arg_max(v, id) AS v, max(s) AS s, label FROM $r t GROUP BY label)",
    "(WITH c AS MATERIALIZED (SELECT * FROM $r t) SELECT a.id, a.v + b.v AS v, b.s, a.label FROM c a JOIN c b ON a.id = b.id + 1)",
    "(SELECT id, x AS v, x[1] AS s, 2 AS label FROM propagate(e, (SELECT id, v FROM $r t), hops => 2, reduce => 'mean'))",
];

/// `form`, with a random choice for each of its blanks.
fn filled(form: &str, depth: usize, random: &mut TestRng) -> String {
    let mut parts = form.split('$');
    let mut text = String::from(parts.next().unwrap());
    for part in parts {
        let (forms, leaves): (_, &[&str]) = match &part[..1] {
            "v" => (VECTORS, &["t.v"]),
            "s" => (SCALARS, &["t.s"]),
            "m" => (MATRICES, &["w.m"]),
            _ => (
                RELATIONS,
                &["(SELECT id, v, s, label FROM n)", "(SELECT id, v + x AS v, s, label FROM n)"],
            ),
        };
        let choices =
            if depth == 0 || random.next_u32().is_multiple_of(4) { leaves } else { forms };
        text += &filled(
            choices[random.next_u32() as usize % choices.len()],
            depth.saturating_sub(1),
            random,
        );
        text += &part[1..];
    }
    text
}

fn check(database: &Database, loss: &str) {
    let number = |sql: &str| query(database, sql)[0].parse::<f64>().ok();
    query(database, &Way::Plain.settings());
    if number(loss).is_none() {
        return;
    }
    for (table, column, direction) in COLUMNS {
        query(database, &Way::Plain.settings());
        let [after, before] = ["+", "-"].map(|sign| {
            let moved = number(&format!(
                "BEGIN; UPDATE {table} SET {column} = {column} {sign} 1e-6 * {direction}; {loss}"
            ));
            query(database, "ROLLBACK");
            moved.unwrap()
        });
        let product = format!("{column} * {direction}");
        let term =
            if column == "s" { product } else { format!("array_sum(reshape({product}, [-1]))") };
        for way in Way::available(database).into_iter().skip(1) {
            query(database, &way.settings());
            let known = database.decisions().last().map_or(0, |it| it.id);
            let slope =
                number(&format!("SELECT sum({term}) FROM grad(({loss}), {table}.{column})"))
                    .unwrap();
            let expected = (after - before) / 2e-6;
            assert!(
                (slope - expected).abs() < 1e-6 * (1.0 + expected.abs() + after.abs()),
                "{way:?}, {column}: {slope} is not {expected} for {loss}"
            );
            let decisions =
                Vec::from_iter(database.decisions().into_iter().filter(|it| it.id > known));
            // A part of the loss that does not read the column is an ordinary query, with an ordinary query's limits.
            let limits = ["no exp or ln for f64", "one system at a time"];
            let own = Vec::from_iter(
                decisions.iter().filter(|it| !limits.iter().any(|limit| it.reason.contains(limit))),
            );
            assert!(!own.is_empty() && own.iter().all(|it| it.device == way.device()), "{own:?}");
        }
    }
}

fn database() -> Database {
    let database = Database::in_memory().unwrap();
    query(&database, TABLES);
    database
}

const LOSS: &str =
    "SELECT avg(tanh(array_sum(t.v * [0.1, -0.2, 0.3]))) + sum(t.s * t.id) / 50 FROM $r t";

/// Many forms share a loss, as a software adapter is slow to compile.
fn check_each(forms: &[&str], as_scalar: impl Fn(&str) -> String) {
    let (database, random) = (database(), &mut seeded(1));
    for (at, some) in forms.chunks(7).enumerate() {
        let terms =
            Vec::from_iter(some.iter().map(|it| format!("avg({})", as_scalar(it)))).join(" + ");
        let matrix = ["t.label", "2"][at % 2];
        check(
            &database,
            &filled(&format!("SELECT {terms} FROM n t JOIN w ON w.id = {matrix}"), 0, random),
        );
    }
}

#[test]
fn every_function_has_its_derivative() {
    check_each(VECTORS, |form| format!("inner_product({form}, t.x)"));
    check_each(SCALARS, |form| format!("{form} * t.x[1]"));
    check_each(MATRICES, |form| format!("inner_product(gemm({form}, t.x), t.x + 1)"));
}

#[test]
fn every_relation_passes_derivatives_on() {
    let (database, random) = (database(), &mut seeded(2));
    RELATIONS
        .iter()
        .for_each(|form| check(&database, &filled(&LOSS.replace("$r", form), 0, random)));
}

#[test]
fn random_losses_agree_with_finite_differences() {
    let (database, random) = (database(), &mut seeded(3));
    let count = std::env::var("GEMMDB_LOSSES").map_or(6, |count| count.parse().unwrap());
    for _ in 0..count {
        let rows = filled(RELATIONS[random.next_u32() as usize % 2], 2, random);
        check(&database, &LOSS.replace("$r", &rows));
    }
}
