use std::io::{Read, Write};
use std::process::Stdio;

use crate::support::{command, failure_of, stdout_of};

#[test]
fn the_tour_runs_without_a_gpu() {
    let printed =
        stdout_of(command().env("WGPU_BACKEND", "none").args(["-f", "examples/tour.sql"]));
    assert!(printed.contains("gemm_rayon") && printed.contains("spmm_rayon"), "{printed}");
}

#[test]
fn the_examples_find_what_they_planted() {
    let run = |example| stdout_of(command().args(["--format", "csv", "-f", example]));
    let printed = run("examples/search.sql");
    assert!(
        printed.starts_with("id,category,price,distance\n1207,") && printed.contains("topk"),
        "{printed}"
    );
    let printed = run("examples/graph.sql");
    assert!(
        printed.contains("components\n1\n") && printed.contains("accuracy\n1.0\n"),
        "{printed}"
    );
    let printed = run("examples/regression.sql");
    assert!(printed.contains("\n3.0,2.0,-1.0\n") && printed.contains("\n1.0\n"), "{printed}");
}

#[test]
fn asking_for_a_missing_gpu_fails_at_once() {
    let (_, message) = failure_of(
        command().env("WGPU_BACKEND", "none").args(["--device", "gpu", "-c", "SELECT 1"]),
    );
    assert!(message.contains("no GPU is available"), "{message}");
}

#[test]
fn a_trace_has_a_line_for_each_dispatch() {
    if !crate::support::has_gpu(gemmdb::Database::in_memory().unwrap().open_gpu()) {
        return;
    }
    let arguments =
        ["--device", "gpu", "-c", "SELECT gemm(m, m) FROM (SELECT eye(40) + random() AS m)"];
    let output = command().env("GEMMDB_TRACE_GPU", "1").args(arguments).output().unwrap();
    let trace = String::from_utf8(output.stderr).unwrap();
    let is_product = |line: &str| line.starts_with("gpu: at ") && line.contains("The sums of A·B");
    assert!(output.status.success() && trace.lines().any(is_product), "{trace}");
}

#[test]
fn jsonl_has_exact_floats_nulls_and_only_queries() {
    let sql = "CREATE TABLE t (f FLOAT, v DOUBLE[], m MATRIX(1, 2, FLOAT), s VARCHAR);
               INSERT INTO t VALUES (0.1, '[NaN, inf, -inf, NULL, 0.30000000000000004, 1e300]', [[1, 2]], NULL);
               SELECT * FROM t";
    assert_eq!(
        stdout_of(command().args(["--format", "jsonl", "-c", sql])),
        "{\"f\":0.1,\"v\":[\"NaN\",\"Infinity\",\"-Infinity\",null,0.30000000000000004,1e300],\"m\":[[1.0,2.0]],\"s\":null}\n"
    );
}

#[test]
fn csv_quotes_vectors_and_has_one_header_for_each_query() {
    let sql = "SELECT [1.5, 2] AS v, NULL AS n, 'a\"b' AS s; SELECT 1 AS none WHERE false; SELECT value FROM range(9000)";
    let printed = stdout_of(command().args(["--format", "csv", "-c", sql]));
    assert!(
        printed.starts_with("v,n,s\n\"[1.5, 2.0]\",,\"a\"\"b\"\nnone\nvalue\n0\n"),
        "{printed}"
    );
    assert_eq!(printed.lines().count(), 9004);
}

#[test]
fn sources_run_in_order_whatever_their_encoding() {
    let folder = tempfile::tempdir().unwrap();
    let utf16: Vec<u8> = "\u{feff}INSERT INTO t VALUES ('é;');\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    std::fs::write(folder.path().join("utf16.sql"), utf16).unwrap();
    std::fs::write(
        folder.path().join("bom.sql"),
        "\u{feff}-- a comment;\nINSERT INTO t VALUES ('b');;\n-- the end",
    )
    .unwrap();
    let arguments = [
        "-c",
        "CREATE TABLE t (s TEXT)",
        "-f",
        "utf16.sql",
        "-f",
        "bom.sql",
        "-c",
        "-- all\nSELECT * FROM t",
        "--format",
        "csv",
    ];
    assert_eq!(stdout_of(command().current_dir(&folder).args(arguments)), "s\né;\nb\n");
}

#[test]
fn standard_input_is_read_and_a_closed_pipe_ends_quietly() {
    let mut child = command()
        .args(["--format", "csv"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"SELECT value FROM range(1000000)").unwrap();
    let mut start = [0; 8];
    child.stdout.take().unwrap().read_exact(&mut start).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (&start, output.status.code(), &output.stderr[..]),
        (b"value\n0\n", Some(0), &[][..])
    );
}

#[test]
fn a_script_stops_at_its_first_error() {
    for (mistake, cause) in [
        ("SELEC 2", "Line: 2"),
        ("SELECT * FROM 'absent.parquet'", "file 'absent.parquet' not found"),
        ("SELECT 'open", "Unterminated"),
    ] {
        let (printed, message) = failure_of(command().args([
            "--format",
            "csv",
            "-c",
            &format!("SELECT 1 AS a;\n{mistake}; SELECT 3"),
        ]));
        assert_eq!(printed, "a\n1\n");
        assert!(message.contains(cause), "{message}");
    }
    assert!(failure_of(command().args(["-f", "absent.sql"])).1.contains("cannot read absent.sql"));
}

#[test]
fn text_cannot_command_the_terminal() {
    let printed = stdout_of(command().args(["-c", "SELECT chr(27) || '[2J' AS \"a\u{7}\""]));
    assert!(printed.contains("\\u{1b}[2J") && printed.contains("a\\u{7}"), "{printed}");
    assert!(
        !failure_of(command().args(["-c", "SELECT * FROM \"\u{1b}[2J\""])).1.contains('\u{1b}')
    );
}

#[test]
fn dot_commands_work_between_statements_but_not_within_them() {
    let script = "CREATE TABLE \"a\"\"b\" (id INT NOT NULL, v FLOAT[2] DEFAULT [1, 2]);\n\
        CREATE SCHEMA s; CREATE VIEW s.w AS SELECT 1 AS one;\n\
        .tables\n.schema\n.format csv\nSELECT 'x\n.tables' AS s, w\n.one FROM s.w;\n.quit\nSELECT 2";
    assert_eq!(
        stdout_of(command().args(["-c", script, "-c", "SELECT 3"])),
        "\"a\"\"b\"\ns.w\n\
         \"a\"\"b\" (\n  id INT NOT NULL,\n  v FLOAT[2] DEFAULT [1, 2]\n)\ns.w (\n  one BIGINT NOT NULL\n)\n\
         s,one\n\"x\n.tables\",1\n"
    );
    assert!(stdout_of(command().args(["-c", ".help GEMM"])).starts_with("gemm(a, b [, c])"));
    assert!(failure_of(command().args(["-c", ".timer maybe"])).1.contains("write .timer on|off"));
}
