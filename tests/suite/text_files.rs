//! CSV, TSV and JSON Lines as people save them, and round trips through every format.

use gemmdb::Database;

use crate::support::{files_in, query, refusal, try_query};

/// The rows of `sql`, in which `FILE` holds `contents`, joined by `|`; or its error.
pub fn run(name: &str, contents: impl AsRef<[u8]>, sql: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, contents).unwrap();
    let sql = sql.replace("FILE", &format!("'{}'", path.display()));
    match try_query(&Database::in_memory().unwrap(), &sql, &[]) {
        Ok(rows) => rows.join("|"),
        Err(failure) => failure.to_string().replace(path.to_str().unwrap(), "FILE"),
    }
}

pub fn assert_csv(sql: &str, cases: &[(&str, &str)]) {
    for (contents, expected) in cases {
        assert_eq!(run("data.csv", contents, sql), *expected, "from {contents:?}");
    }
}

#[test]
fn a_spreadsheet_reads_like_a_clean_file() {
    let sql = "SELECT id + 1, name, price * 2, day + INTERVAL '1 day', norm(v) FROM FILE";
    let expected = "2 a, b 2469.0 2024-02-01 5.0|3 é NULL 2024-02-02 1.0";
    let clean =
        "id,name,price,day,v\n1,\"a, b\",1234.5,2024-01-31,\"[3, 4]\"\n2,é,,2024-02-01,\"[0,1]\"";
    let german = "Bericht;;;;\r\n;;;;\r\nID;Name;Price;Day;V\r\n1;a, b;1.234,50;31.01.2024;[3, 4]\r\n\r\n2;é;;01.02.2024;[0,1]\r\n;;;;\r\n";
    let american = "\u{feff}Sales, by day\n\nid,name,price,day,v,,\n1,\"a, b\",\"1,234.50\",1/31/2024,\"[3,4]\",,\n2,é,N/A,2/1/2024,\"[0,1]\",,\n";
    let tabs =
        "id\tname\tprice\tday\tv\r1\ta, b\t1234.5\t31 Jan 2024\t[3,4]\r2\té\t\t1-Feb-24\t[0,1]\r";
    assert_csv(
        sql,
        &[(clean, expected), (german, expected), (american, expected), (tabs, expected)],
    );
    let utf16: Vec<u8> =
        format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!([run("DATA.CSV", &utf16, sql), run("data.tsv", &utf16, sql)], [expected; 2]);
    assert_eq!(run("data.csv", german, "SELECT \"Name\" FROM FILE"), "a, b|é");
}

#[test]
fn cells_are_not_taken_for_what_they_are_not() {
    assert_csv(
        "SELECT * FROM FILE",
        &[
            (
                "zip,ip,big\n007,192.168.100.200,12345678901234567890\n",
                "007 192.168.100.200 12345678901234567890",
            ),
            ("id,tags\n1,a;b;c\n2,d;e;f\n3,g;h;i\n", "1 a;b;c|2 d;e;f|3 g;h;i"),
            ("text\nsome more words\nand yet more\n\"\"\n", "some more words|and yet more|NULL"),
            ("1,2.5\n3,4\n", "1 2.5|3 4.0"),
            (",0,1\n0,5,6\n", "0 5 6"),
            ("a,a\nNA,TRUE\nEU,false\n", "NA true|EU false"),
            (
                "at\n2024-01-31 13:45\n2024-01-31T12:00:00+02:00\n",
                "2024-01-31T13:45:00|2024-01-31T10:00:00",
            ),
            ("only,a header\n", ""),
            ("name,city,\nAnn,Paris,x\nCy,Oslo,3\n", "Ann Paris x|Cy Oslo 3"),
            ("tags\na;b\nc;d\ne;f\n", "a;b|c;d|e;f"),
            ("price\n1,5\n2,5\n", "FILE: line 2: expected 1 fields separated by ',', but found 2"),
            ("1.5,NA\n2.5,3\n", "1.5 NULL|2.5 3"),
            (",2020,2021\na,1,2\n", "a 1 2"),
        ],
    );
}

#[test]
fn what_is_ambiguous_asks_for_a_setting() {
    let (dates, numbers) = ("id,day\n1,01/01/2024\n2,01/02/2024\n", "id;x\n1;1,234\n");
    assert_csv(
        "SELECT * FROM FILE",
        &[
            (
                dates,
                "FILE: line 3: \"01/02/2024\" may be 2024-02-01 or 2024-01-02; SET files.date_order = 'dmy' or 'mdy'",
            ),
            (
                numbers,
                "FILE: line 2: \"1,234\" may be 1234 or 1.234; SET files.decimal_mark = ',' or '.'",
            ),
            (
                "id,x\n1,\"3,4\"\n",
                "FILE: line 2: \"3,4\" may be 3.4 or text; SET files.decimal_mark = ',' or '.'",
            ),
            ("x;y\n1,234;0,5\n", "1.234 0.5"),
        ],
    );
    assert_csv("SELECT id FROM FILE", &[(dates, "1|2")]);
    let settled = "SET files.date_order = 'MDY'; SET files.decimal_mark = ','; SELECT * FROM FILE";
    assert_csv(settled, &[(dates, "1 2024-01-01|2 2024-01-02"), (numbers, "1 1.234")]);
    let by_hand = "SET files.separator = ' '; SET files.header = false; SELECT column_2 FROM FILE";
    assert_csv(by_hand, &[("a b\nc d\n", "b|d")]);
}

#[test]
fn a_bad_row_is_reported_with_its_line() {
    let load = "CREATE TABLE t (id INT NOT NULL, code TEXT, v FLOAT[2]); INSERT INTO t SELECT * FROM FILE; SELECT * FROM t";
    let with =
        |row: &str| format!("id,code,v\r\n\r\n1,\"two\r\nlines\",\"[1,2]\"\r\n{row}\r\n3,c,\r\n");
    for (row, expected) in [
        ("x,b,", "column \"id\": cannot read \"x\" as INT"),
        ("2.5,b,", "column \"id\": cannot read \"2.5\" as INT"),
        (",b,", "column \"id\": a value is missing, but the column is NOT NULL"),
        ("2,b,[1]", "column \"v\": the shapes [1] and [2] differ, so the value is no FLOAT[2]"),
        ("2,b", "expected 3 fields separated by ',', but found 2"),
        ("2,b,,d", "expected 3 fields separated by ',', but found 4"),
        ("2,b,\"[1", "a quote is never closed"),
    ] {
        assert_eq!(run("data.csv", with(row), load), format!("FILE: line 5: {expected}"));
    }
    assert_csv(
        load,
        &[
            ("id,code,v\n1.0,1.50,\n", "1 1.50 NULL"),
            ("", "FILE: the file is empty, so it has no columns"),
        ],
    );
    assert!(
        run("data.csv", b"id,code,v\n1,caf\xe9,\n", load)
            .starts_with("FILE: line 2: this is not UTF-8")
    );

    let first = "{\"id\": 1, \"code\": \"a\", \"v\": [1, 2]}\n\n";
    for (row, expected) in [
        ("{\"id\": \"x\"}", "column \"id\": "),
        ("{\"id\": 2, \"v\": [1]}", "column \"v\": the shapes"),
        ("{\"id\": 2", "invalid JSON"),
        ("[2]", "each row must be one JSON object"),
    ] {
        let message = run("data.jsonl", format!("{first}{row}\n"), load);
        assert!(message.starts_with(&format!("FILE: line 3: {expected}")), "{message}");
    }
}

#[test]
fn json_lines_keep_their_order_of_keys_and_late_surprises() {
    let contents =
        format!("{}{{\"a\": 1.5, \"late\": true}}", "{\"z\": 0, \"a\": 1}\n".repeat(2000));
    assert_eq!(
        run("data.jsonl", contents, "SELECT * FROM FILE OFFSET 1999"),
        "0 1.0 NULL|NULL 1.5 true"
    );
}

#[test]
fn json_numbers_keep_their_digits_and_lists_their_nulls() {
    let load = "CREATE TABLE t (a TEXT, b DECIMAL(30, 2), c DOUBLE[][]) AS SELECT * FROM FILE; SELECT * FROM t";
    let row = r#"{"a": 1.50, "b": 12345678901234567.89, "c": [[1.5], null]}"#;
    assert_eq!(run("data.jsonl", row, load), "1.50 12345678901234567.89 [[1.5], NULL]");
}

#[test]
fn a_failed_copy_leaves_the_file_and_an_external_table_follows_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let file = format!("'{}/t.csv'", folder.path().display());
    let create = format!(
        "COPY (SELECT 2 AS a) TO {file}; CREATE EXTERNAL TABLE e STORED AS CSV LOCATION {file}"
    );
    query(&Database::open(&path).unwrap(), &create);
    let database = Database::open(&path).unwrap();
    assert!(
        refusal(&database, &format!("COPY (SELECT 1 / (a - 2) FROM e) TO {file}"))
            .contains("Divide by zero")
    );
    assert_eq!(
        query(&database, &format!("COPY (SELECT a + 1 AS a FROM e) TO {file}; SELECT a FROM e")),
        ["3"]
    );
    let keyed =
        format!("CREATE EXTERNAL TABLE k (a INT PRIMARY KEY) STORED AS CSV LOCATION {file}");
    assert!(refusal(&database, &keyed).contains("a constraint"));
    query(&database, "DROP TABLE e");
}

#[test]
fn vectors_survive_a_round_trip_through_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::in_memory().unwrap();
    let columns = "(id INT, s TEXT, v FLOAT[3], m MATRIX(2, 1), x DOUBLE)";
    query(
        &database,
        &format!(
            "CREATE TABLE t {columns} AS VALUES (1, 'a,\"b\"\tc', '[0.1, NaN, -inf]', [[0.30000000000000004], [1e300]], 1e-320),
                 (2, NULL, NULL, NULL, 'inf'), (3, 'é', '[1, NULL, 3]', [[1], [2]], NULL)"
        ),
    );
    for format in ["parquet", "arrow", "csv", "tsv", "jsonl", "csv.gz"] {
        let file = format!("'{}/t.{format}'", folder.path().display());
        assert_eq!(query(&database, &format!("COPY t TO {file}")), ["3"]);
        let copy =
            format!("CREATE OR REPLACE TABLE u {columns} AS SELECT * FROM {file}; SELECT * FROM u");
        assert_eq!(query(&database, &copy), query(&database, "SELECT * FROM t"), "{format}");
        assert!(query(&database, &format!("DESCRIBE {file}"))[2].contains("[3] "), "{format}");
    }
}

#[test]
fn a_parquet_file_with_large_row_groups_loads_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(folder.path().join("db")).unwrap();
    let file = folder.path().join("t.parquet");
    let rows = "SELECT value AS id, repeat('x', 100000) || value AS s FROM range(400) ORDER BY id";
    let options = "('format.max_row_group_size' 200, 'format.compression' 'uncompressed', 'format.dictionary_enabled' false)";
    query(&database, &format!("COPY ({rows}) TO '{}' OPTIONS {options}", file.display()));
    query(&database, &format!("CREATE TABLE t AS SELECT s, id FROM '{}'", file.display()));
    query(&database, "SET datafusion.execution.target_partitions = 1");
    let ids: Vec<_> = (0..400).map(|id| format!("{id} {id}")).collect();
    assert_eq!(query(&database, "SELECT id, substr(s, 100001) FROM t"), ids);
}

#[test]
fn copy_keeps_nan_and_rows_of_nulls_whatever_its_options() {
    let (database, folder) = (Database::in_memory().unwrap(), tempfile::tempdir().unwrap());
    query(
        &database,
        "CREATE TABLE t (s TEXT, x DOUBLE) AS VALUES (NULL, NULL), ('a', 'NaN'), (' ', NULL),
         ('b\n,\n\"', '-inf'), (NULL, NULL), ('c', 1.5), (NULL, NULL)",
    );
    let rows = query(&database, "SELECT * FROM t");
    let targets = ["t.csv", "t.tsv", "t.csv.gz", "t.jsonl", "t.jsonl.gz"];
    for path in targets.map(|name| folder.path().join(name).display().to_string()) {
        query(&database, &format!("COPY t TO '{path}'"));
        assert_eq!(query(&database, &format!("SELECT * FROM '{path}'")), rows, "{path}");
    }
    let parts = folder.path().join("parts");
    let copy = "COPY (SELECT 1 AS k, x FROM t WHERE s = 'a') TO";
    query(&database, &format!("{copy} '{}' STORED AS JSON PARTITIONED BY (k)", parts.display()));
    assert_eq!(Vec::from_iter(files_in(&parts).into_values()), [b"{\"x\":\"NaN\"}\n"]);
}

#[test]
fn copy_from_goes_by_name_where_it_can_and_asks_about_a_doubtful_header() {
    let folder = tempfile::tempdir().unwrap();
    let database = gemmdb::Database::in_memory().unwrap();
    let copy = |name: &str, text: &str, [columns, options]: [&str; 2]| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let table = "CREATE OR REPLACE TABLE t (code TEXT PRIMARY KEY, city TEXT DEFAULT 'none')";
        let sql = format!("{table}; COPY t {columns} FROM '{}' {options}; FROM t", path.display());
        crate::support::try_query(&database, &sql, &[])
            .map_or_else(|it| it.to_string(), |rows| rows.join("|"))
    };
    for (name, text, clauses, expected) in [
        ("a.csv", "City;CODE\nOslo;007\n", ["", ""], "007 Oslo"),
        ("a.txt", "x|Oslo\ny|Bern\n", ["", "(DELIMITER '|', HEADER false)"], "x Oslo|y Bern"),
        ("a.csv", "k\nx\n", ["(code)", "CSV HEADER"], "x none"),
        ("a.jsonl", "{\"code\": \"x\"}\n", ["", ""], "x none"),
        ("a.csv", "x,Oslo\ny,Bern\n", ["", ""], "add (HEADER true) or (HEADER false)"),
        ("a.csv", "1,Oslo\n2,Bern\n", ["", ""], "1 Oslo|2 Bern"),
        ("a.csv", "town,code\nOslo,x\n", ["", ""], "a column \"town\""),
        ("a.csv", "code\nx\nx\n", ["", ""], "duplicate key"),
        ("a.csv", "code,b,c\nx,1,2\n", ["", ""], "neither by name nor by position"),
        ("a.csv", "code\nx\n", ["", "(FREEZE)"], "no option freeze"),
    ] {
        let found = copy(name, text, clauses);
        assert!(found.contains(expected), "{text}: {found}");
    }
}

#[test]
fn empty_text_is_not_null_in_csv() {
    let (folder, database) = (tempfile::tempdir().unwrap(), gemmdb::Database::in_memory().unwrap());
    let path = folder.path().join("t.csv").display().to_string();
    let read = || query(&database, &format!("SELECT length(a), length(b) FROM '{path}'"));
    let rows = "VALUES ('x', ''), ('', NULL), ('', ''), (NULL, ''), (NULL, NULL), (' ', NULL), ('a,\n', '\"')";
    let copy =
        |filter: &str| format!("COPY (SELECT * FROM ({rows}) t(a, b) WHERE {filter}) TO '{path}'");
    query(&database, &copy("a IS DISTINCT FROM '' OR b IS NOT NULL"));
    assert_eq!(read(), ["1 0", "0 0", "NULL 0", "NULL NULL", "1 NULL", "3 1"]);
    let refusal = crate::support::try_query(&database, &copy("true"), &[]).unwrap_err();
    assert!(refusal.to_string().contains("would read back as NULL"), "{refusal}");

    std::fs::write(&path, "\"a\",\"b\"\r\n\"x\",\"\"\r\n").unwrap();
    assert_eq!(read(), ["1 NULL"]);
}

#[test]
fn the_first_rows_show_padding_and_a_tsv_without_tabs() {
    let cases = [
        ("t.csv", "id, name\n1, Ann\n2, \"Bo, Jr.\"\n", "1 <Ann>|2 <Bo, Jr.>"),
        ("t.csv", "id,name\n1, Ann\n2, Bo\n", "1 < Ann>|2 < Bo>"),
        ("t.tsv", "id;name\n1;Ann\n2;Bo\n", "1 <Ann>|2 <Bo>"),
        ("t.tsv", "id,name\n1,Ann\n2,Bo\n", "1 <Ann>|2 <Bo>"),
        ("t.tsv", "name\nDoe,Ann\nRoe,Bo\n", "<Doe,Ann>|<Roe,Bo>"),
    ];
    for (name, contents, expected) in cases {
        let sql = "SELECT * REPLACE ('<' || name || '>' AS name) FROM FILE";
        assert_eq!(run(name, contents, sql), expected, "from {contents:?}");
    }
}
