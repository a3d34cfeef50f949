//! Text files that a reader could get wrong without a word.

use crate::text_files::{assert_csv, run};

const ALL: &str = "SELECT * FROM FILE";

#[test]
fn numbers_without_a_header_are_rows() {
    assert_csv(
        ALL,
        &[("0,1\n0,2\n1,2\n", "0 1|0 2|1 2"), ("0\n1\n", "0|1"), ("0,1\n0.5,1.5\n", "0.5 1.5")],
    );
    let spaced = "0 1 1.0|1 2 1.5";
    assert_csv(
        "SELECT column_1, column_2, column_3 FROM FILE",
        &[("0 1 1.0\n1 2 1.5\n", spaced), ("  0  1 1,0\r\n  1  2 1,5 \r\n", spaced)],
    );
    assert_csv("SELECT b FROM FILE", &[("a b c\nx 1 p\ny NA q\n", "1|NULL")]);
    assert_csv("SELECT name FROM FILE", &[("name\nApollo 11\nGemini 7\n", "Apollo 11|Gemini 7")]);
    assert_csv(
        ALL,
        &[
            ("Mission name\nApollo 11\n", "Apollo 11"),
            ("0\n5\n7\n", "5|7"),
            ("ann,,\nb,1,2\nc,3,4\n", "ann NULL NULL|b 1 2|c 3 4"),
        ],
    );
    assert!(
        run("t.csv", "ann,bob\nbob,cy\ncy,dee\ndee,bob\n", ALL).contains("a header or an edge")
    );
}

#[test]
fn a_stray_quote_swallows_no_rows() {
    let inches = "id,name\n1,\"5 inch\n2,nail\n3,7\" bolt\n4,x\n";
    let refusal = "FILE: line 2: a quote opens here, and closes within a field of a later line";
    assert_csv(
        ALL,
        &[(inches, refusal), ("id,name\n1,7\" bolt\n2,\"a\nb\"\n", "1 7\" bolt|2 a\nb")],
    );
    assert_csv("SELECT count(*) FROM read_csv(FILE, quote = '')", &[(inches, "4")]);
}

#[test]
fn the_last_row_counts_for_the_types() {
    let start = format!("n,pad\n{}", format!("701,{}\n", "x".repeat(1000)).repeat(9000));
    for last in ["00701", "0.5", "18446744073709551001"] {
        let contents = format!("{start}{last},x\n");
        assert_eq!(run("t.csv", contents, "SELECT n FROM FILE OFFSET 9000"), last);
    }
}

#[test]
fn rows_and_lines_are_kept_apart_where_chunks_meet() {
    let row = |n: usize| format!("{n},\"{}\n\"\"{n},\n\"\n", "é".repeat(n % 700));
    let csv = format!("n,s\n{}", String::from_iter((0..6000).map(row)));
    let is_right = "s = repeat('é', n % 700) || chr(10) || '\"' || n || ',' || chr(10)";
    let sql = format!("SELECT count(*), sum(n), bool_and({is_right}) FROM FILE");
    assert_eq!(run("t.csv", &csv, &sql), "6000 17997000 true");
    assert!(run("t.csv", csv + "1,2,3\n", &sql).starts_with("FILE: line 18002: expected 2"));

    let object = |n: usize| format!("{{\n\"n\": {n}, \"s\": \"}}\\\"{}\"\n}}", "{".repeat(n % 900));
    let json = format!("[{}]", Vec::from_iter((0..6000).map(object)).join(",\n"));
    let sql = "SELECT count(*), sum(n), bool_and(length(s) = 2 + n % 900) FROM FILE";
    assert_eq!(run("t.json", &json, sql), "6000 17997000 true");
    assert!(run("t.json", &json[..json.len() - 1], sql).contains("never closed"));
}

#[test]
fn totals_and_units_are_named_and_can_be_left_out() {
    let sum = "SELECT sum(price) FROM";
    for (contents, line, option) in [
        ("id,name,price\n1,a,1300\n2,b,6.5\nTotal,,1306.5\n", 4, "footer = 1"),
        ("name,price\na,1300\nb,6.5\nSUM:,1306.5\n", 4, "footer = 1"),
        ("id,name,price\n1,a,1300\n2,b,6.5\nSource: the shop,,\n", 4, "footer = 1"),
        ("id,name,price\n1,a,1300\n2,b,6.5\nTotal sales,x,1306.5\n\nby me,,\n", 4, "footer = 2"),
        ("id,name,price\ns,,kg\nsec,,kilo\n1,a,1300\n2,b,6.5\n3,c,0\n", 2, "header_rows = 3"),
        ("id,name,price\n,,EUR\n1,a,1300\n2,b,6.5\n", 2, "header_rows = 2"),
        ("id,name,price\nkey,of the part,net\n1,a,1300\n2,b,6.5\n", 2, "header_rows = 2"),
    ] {
        let message = run("t.csv", contents, &format!("{sum} FILE"));
        assert!(
            message.starts_with(&format!("FILE: line {line}: ")) && message.contains(option),
            "{message}"
        );
        assert_eq!(run("t.csv", contents, &format!("{sum} read_csv(FILE, {option})")), "1306.5");
    }
    assert_csv(
        ALL,
        &[("k,v\na,1\nb,1\ntotal,5\n", "a 1|b 1|total 5"), ("house\n12a\n14\n7\n", "12a|14|7")],
    );
    let codes = "code\nAB\n100\n200\n";
    assert_csv("FROM read_csv(FILE, header_rows = 1)", &[(codes, "AB|100|200")]);
    assert_csv("CREATE TABLE t (code TEXT) AS FROM FILE; FROM t", &[(codes, "AB|100|200")]);
    assert_csv(
        "FROM read_csv(FILE, footer = 0)",
        &[("a,b\nx,1\ny,1\nTotal,2\n", "x 1|y 1|Total 2")],
    );
}

#[test]
fn vectors_are_read_as_programs_print_them() {
    for cell in [
        "[1. 0. 2.]",
        "[ 1.e+00  0.e+00\n  2.e+00]",
        "[np.float32(1.0), np.float32(0.0), np.float32(2.0)]",
        "{1,0,2}",
        "array([1., 0., 2.], dtype=float32)",
        "tensor([1., 0., 2.])",
    ] {
        let contents = format!("id,v\n1,\"{cell}\"\n");
        assert_eq!(
            run("t.csv", contents, "SELECT typeof(v), v FROM FILE"),
            "DOUBLE[3] [1.0, 0.0, 2.0]"
        );
    }
    assert_csv(
        "SELECT v FROM FILE",
        &[
            ("v\n\"[[1 2]\n [3 4]]\"\n", "[[1.0, 2.0], [3.0, 4.0]]"),
            ("v\n\"[1,,2]\"\n{}\n[...]\n", "[1,,2]|{}|[...]"),
        ],
    );
    let lost = run("t.csv", "id,v\n1,[0.1 0.2 ... 0.8 0.9]\n", ALL);
    assert!(lost.starts_with("FILE: line 2: the file has lost most of this array"), "{lost}");
}

#[test]
fn json_is_read_as_python_writes_it() {
    for (contents, expected) in [
        (
            "{\"id\": 18446744073709551001}\n{\"id\": 18446744073709551002}",
            "18446744073709551001|18446744073709551002",
        ),
        (
            "[{\"x\": NaN, \"s\": \"NaN is\"}, {\"x\": -Infinity, \"s\": null}]",
            "NaN NaN is|-inf NULL",
        ),
        ("{\n  \"v\": [1, NaN]\n}\n", "[1.0, NaN]"),
        (
            "{\"a\": {\"0\": 1, \"1\": 2}}",
            "FILE: this is a frame by columns; in pandas, save it with to_json(orient='records')",
        ),
        ("[1, 2]", "FILE: line 1: each row must be one JSON object"),
    ] {
        assert_eq!(run("t.json", contents, ALL), expected);
    }
}

#[test]
fn the_index_of_pandas_is_no_end_of_an_edge() {
    let sql = "SELECT id FROM wcc(FILE) ORDER BY id";
    assert_csv(
        sql,
        &[
            (",source,target\n0,10,20\n1,20,30\n", "10|20|30"),
            (",a,b\n0,10,20\n1,20,30\n", "10|20|30"),
        ],
    );
}

#[test]
fn what_shows_only_late_in_a_file_counts() {
    let csv = format!("id,t,\n{}1,x,note\n", format!("1,{},\n", "x".repeat(999)).repeat(1100));
    assert_eq!(run("t.csv", csv, "SELECT count(column_3) FROM FILE"), "1");
    let edges = format!("#Tags, by use, of 2024\n{}#db sql\nsql #db\n", "ann bob\n".repeat(300));
    assert_eq!(run("t.edges", edges, "SELECT count(*) FROM FILE"), "302");
}

#[test]
fn lists_and_records_pass_through_text() {
    let load = "CREATE TABLE t (l TEXT[]) AS FROM FILE; SELECT l[1], l[2], len(l) FROM t";
    assert_csv(
        load,
        &[("l\n\"[new york, 'a, b']\"\n\"{it's,\"\"x\"\",NULL}\"\n", "new york a, b 2|it's x 3")],
    );
    let json = "{\"id\": 1, \"meta\": {\"Tags\": [\"a\"]}}\n{oops\n{\"id\": 2}";
    let sql = "FROM read_json(FILE, columns = {id: 'INT', meta: 'JSON'}, ignore_errors = true)";
    assert_eq!(run("t.json", json, sql), "1 {\"Tags\":[\"a\"]}|2 NULL");
}
