//! Several files as one table, and the options of reading and writing.

use gemmdb::Database;
use tempfile::TempDir;

use crate::support::{folder_of, try_query};
use crate::text_files::assert_csv;

struct Files(TempDir, Database);

impl Files {
    fn new(files: &[(&str, &str)]) -> Self {
        let files = files.iter().map(|(path, text)| (path.into(), text.as_bytes().to_vec()));
        Self(folder_of(&files.collect()), Database::in_memory().unwrap())
    }

    /// The rows of `sql`, in which `@` is the folder, joined by `|`; or its error.
    fn run(&self, sql: &str) -> String {
        let folder = self.0.path().to_str().unwrap();
        let rows = try_query(&self.1, &sql.replace('@', folder), &[]);
        rows.map_or_else(|it| it.to_string(), |rows| rows.join("|")).replace(folder, "@")
    }

    fn text(&self, path: &str) -> String {
        std::fs::read_to_string(self.0.path().join(path)).unwrap()
    }
}

#[test]
fn a_file_reads_the_same_however_it_is_named() {
    let files = Files::new(&[("d/a.csv", "Codes\n\nid;zip\n1;007\n")]);
    files.run("CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '@/d/a.csv'");
    files.run("CREATE EXTERNAL TABLE f (id INT, zip TEXT) STORED AS CSV LOCATION '@/d/'");
    for source in ["'@/d/a.csv'", "'@/d/*.csv'", "'@/d'", "read_csv(['@/d/a.csv'])", "e", "f"] {
        assert_eq!(files.run(&format!("SELECT id + 1, zip FROM {source}")), "2 007", "{source}");
    }
    assert_eq!(files.run("INSERT INTO f VALUES (2, '008'); FROM f ORDER BY id"), "1 007|2 008");
}

#[test]
fn columns_are_matched_by_name_and_widened() {
    let files = Files::new(&[
        ("a.csv", "x,y\n1,20\n"),
        ("b.csv", "Y;X\n007;0,5\n"),
        ("c.csv", ""),
        ("more/d.csv", "x,z\n2,true\n"),
        ("a.jsonl", "{\"x\": 1, \"s\": {\"a\": 1}}"),
        ("b.jsonl", "{\"s\": {\"b\": 2}, \"x\": 0.5, \"y\": true}"),
    ]);
    assert_eq!(files.run("SELECT x, y FROM '@/*.csv' ORDER BY x"), "0.5 007|1.0 20");
    assert!(files.run("FROM '@/**/*.csv'").contains("have different columns"));
    let united =
        "FROM read_csv(['@/a.csv', '@/more/*'], union_by_name = true, filename = true) ORDER BY x";
    assert_eq!(files.run(united), "1 20 NULL @/a.csv|2 NULL true @/more/d.csv");
    assert_eq!(
        files.run("SELECT x, s.a, s.b, y FROM '@/*.jsonl' ORDER BY x"),
        "0.5 NULL 2 true|1.0 1 NULL NULL"
    );
    assert_eq!(
        files.run("FROM read_csv(['@/a.csv', '@/no.csv'])"),
        "@/no.csv: there is no such file"
    );
}

#[test]
fn parquet_files_are_read_by_lists_and_in_any_letter_case() {
    let files = Files::new(&[]);
    files.run("COPY (SELECT 1 AS \"Id\") TO '@/a.pq' (FORMAT parquet, COMPRESSION zstd)");
    files.run("COPY (SELECT 'x' AS s, 2 AS \"Id\") TO '@/b.parquet'");
    let both = "read_parquet(['@/a.pq', '@/b.parquet']";
    assert_eq!(files.run(&format!("SELECT id, s FROM {both}) ORDER BY id")), "1 NULL|2 x");
    assert_eq!(
        files.run(&format!("SELECT filename FROM {both}, filename = true) ORDER BY id")),
        "@/a.pq|@/b.parquet"
    );
    assert_eq!(files.run("SELECT sum(id) FROM read_parquet(['@/a.pq', '@/a.pq'])"), "2");
}

#[test]
fn copy_takes_the_options_of_postgresql_and_duckdb() {
    let files = Files::new(&[]);
    files.run("CREATE TABLE t AS VALUES (1, 'a b'), (2, NULL)");
    for (options, expected) in [
        ("(FORMAT CSV, HEADER false, DELIMITER '|', NULL '-')", "1|a b\n2|-\n"),
        ("WITH CSV HEADER", "column1,column2\n1,a b\n2,\n"),
        (
            "(FORMAT json)",
            "{\"column1\":1,\"column2\":\"a b\"}\n{\"column1\":2,\"column2\":null}\n",
        ),
    ] {
        assert_eq!(files.run(&format!("COPY t TO '@/out.txt' {options}")), "2");
        assert_eq!(files.text("out.txt"), expected);
    }
    files.run("COPY (SELECT 'a/b' AS k, 1 AS n) TO '@/parts' (FORMAT csv, PARTITION_BY (k))");
    assert_eq!(files.run("SELECT n, k FROM '@/parts'"), "1 a/b");
    assert_eq!(files.run("FROM read_csv('@/parts', hive_partitioning = false)"), "1");
    assert!(files.run("COPY t TO '@/x.csv' (FREEZE)").contains("no option FREEZE"));
}

#[test]
fn read_csv_takes_the_options_of_duckdb() {
    for (options, contents, expected) in [
        ("delim = ':', header = false", "a:b\n", "a b"),
        ("sep => '\\t', skip => 2", "\"a\nb\nx\ty\n1\t2\n", "1 2"),
        ("quote = '''', escape = '\\'", "s\n'a,\\'b'\n", "a,'b"),
        ("escape = '\\', encoding = 'utf-8'", "s\n\"C:\\temp\"\n", "C:\\temp"),
        ("comment = '#'", "# \"a\nx\n#2\n1\n", "1"),
        ("nullstr = ['-', '?']", "x,s\n-,?\n1,NA\n", "NULL NULL|1 NA"),
        ("all_varchar = true", "x\n1.50\n", "1.50"),
        ("types = {'X': 'DECIMAL(4, 2)'}", "x\n1.5\n", "1.50"),
        ("columns = {'a': 'TEXT', 'b': 'FLOAT[1]'}, header = false", "1.0,[2]\n", "1.0 [2.0]"),
        ("dateformat = '%d%m%Y'", "d\n01022024\n", "2024-02-01"),
        (
            "date_order = 'mdy', decimal_separator = ','",
            "d;x\n01/02/2024;1,234\n",
            "2024-01-02 1.234",
        ),
        ("null_padding = true", "a,b\n1\n2,3\n", "1 NULL|2 3"),
        ("ignore_errors = true, types = ['INT']", "a,b\n1,2\nx,3\n4\n5,6\n", "1 2|5 6"),
        ("names = ['a', 'b', 'c']", "1,2\n", "FILE: it has 2 columns, but 3 are named"),
        ("types = {'x': 'INT); --'}", "x\n1\n", "\"INT); --\" is not a type"),
        ("header = 'perhaps'", "x\n", "header must be true or false, not perhaps"),
    ] {
        assert_csv(&format!("FROM read_csv(FILE, {options})"), &[(contents, expected)]);
    }
}

#[test]
fn one_file_settles_the_spelling_of_another() {
    let files =
        Files::new(&[("a.csv", "d;p\n01/02/2024;1.234\n"), ("b.csv", "d;p\n31/01/2024;1.234,5\n")]);
    assert_eq!(files.run("FROM '@/*.csv' ORDER BY d"), "2024-01-31 1234.5|2024-02-01 1234.0");
}

#[test]
fn rows_come_back_as_they_were_copied() {
    let files = Files::new(&[("d.csv", "ann,01.02.2024\nbob,31.01.2024\n")]);
    files.run("CREATE TABLE t (k TEXT, l TEXT[], n INT) AS VALUES ('x', NULL, NULL), ('b', ['a,b', 'it''s', '', NULL], NULL)");
    for options in ["(HEADER false)", "(HEADER, NULL 'x')"] {
        let copy = format!(
            "COPY t TO '@/t.csv' {options}; CREATE OR REPLACE TABLE u AS FROM t LIMIT 0; COPY u FROM '@/t.csv' {options}"
        );
        assert_eq!(
            files.run(&format!("{copy}; SELECT count(*) FROM (FROM t INTERSECT FROM u)")),
            "2",
            "{options}"
        );
    }
    assert_eq!(files.run("CREATE TABLE d (k TEXT, at DATE); COPY d FROM '@/d.csv'"), "2");
    assert!(files.run("COPY t TO '@/t.parquet' (ROW_GROUP_SIZE 0)").contains("at least 1"));
}
