//! Matrix Market files, edge lists and NumPy arrays.

use gemmdb::Database;

use crate::support::{query, test_data, try_query};

/// The rows that `function` reads from a file of `contents`, joined by `|`, or its error.
fn read(function: &str, contents: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    std::fs::write(&path, contents).unwrap();
    let sql = format!("SELECT * FROM {function}($1)");
    match try_query(&Database::in_memory().unwrap(), &sql, &[path.to_str().into()]) {
        Ok(rows) => rows.join("|"),
        Err(failure) => {
            failure.to_string().strip_prefix(&format!("{}: ", path.display())).unwrap().into()
        }
    }
}

fn assert_reads(function: &str, cases: &[(&str, &str)]) {
    for (contents, expected) in cases {
        assert_eq!(read(function, contents), *expected, "from {contents:?}");
    }
}

#[test]
fn public_matrices_and_graphs_give_their_reference_values() {
    let Some(data) = test_data() else { return };
    let database = Database::in_memory().unwrap();
    // Python writes an infinity as a bare word, which is not JSON.
    let references = std::fs::read_to_string(data.join("mtx/reference.json")).unwrap();
    let references: serde_json::Value =
        serde_json::from_str(&references.replace(": Infinity", ": null")).unwrap();
    let files = data.join("mtx").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "mtx")).collect();
    assert!(!files.is_empty());
    for path in files {
        let name = path.file_name().unwrap().to_str().unwrap();
        let sql = "SELECT count(*), count(*) FILTER (WHERE v <> 0), sum(v), sqrt(sum(v * v)) FROM read_mtx($1)";
        let figures = try_query(&database, sql, &[path.to_str().into()]);
        if name.contains("complex") {
            assert!(
                figures.unwrap_err().to_string().contains("complex matrices are not supported")
            );
            continue;
        }
        for (figure, key) in
            figures.unwrap()[0].split(' ').zip(["stored_expanded", "nonzero", "sum", "fro"])
        {
            let figure: f64 = figure.parse().unwrap();
            match references[name][key].to_string().trim_matches('"').parse::<f64>() {
                Ok(right) if right.is_finite() => assert!(
                    (figure - right).abs() <= 1e-10 * right.abs().max(1.0),
                    "{name}: {key} is {figure}"
                ),
                _ => assert!(!figure.is_finite(), "{name}: {key} is {figure}"),
            }
        }
    }
    let sql = "SELECT count(*), count(DISTINCT src), count(*) FILTER (WHERE src = dst), max(src) FROM read_edgelist($1)";
    let graph = data.join("snap/as20graph.txt");
    assert_eq!(
        try_query(&database, sql, &[graph.to_str().into()]).unwrap(),
        ["26467 6474 1323 65105"]
    );
}

#[test]
fn matrix_market_forms_and_faults() {
    let cases = [
        ("array integer general\n2 2\n1\n2\n3\n4", "1 1 1.0|2 1 2.0|1 2 3.0|2 2 4.0"),
        ("array real symmetric\n2 2\n1\n2\n3", "1 1 1.0|2 1 2.0|1 2 2.0|2 2 3.0"),
        ("array real skew-symmetric\n2 2\n1.5D+00", "1 1 0.0|2 1 1.5|1 2 -1.5|2 2 0.0"),
        (
            "COORDINATE Pattern symmetric\r\n% é\r\n\r\n3 3 2\r\n1\t1\r\n 3 2\r\n",
            "1 1 1.0|3 2 1.0|2 3 1.0",
        ),
        ("array real general\n0 9223372036854775807", ""),
        (
            "coordinate real general\n2 2 1\n0 1 5",
            "line 3: (0, 1) lies outside the shape [2, 2], whose positions count from 1",
        ),
        (
            "coordinate real general\n2 2 1\n1 1 0,5",
            "line 3: \"0,5\" is not a number; write decimals with a point",
        ),
        ("coordinate real general\n2 2 1\n1 1", "line 3: the entry has too few fields"),
        ("coordinate real general\n2 2 2\n1 1 5", "the file ends after 1 of its 2 entries"),
        (
            "coordinate pattern general\n2 2 1\n1 1\n2 2",
            "line 4: there are more entries than the 1 that the header gives",
        ),
        (
            "coordinate integer general\n1 1 1\n1 1 9007199254740993",
            "line 3: no DOUBLE equals 9007199254740993",
        ),
        ("array real symmetric\n2 3", "line 2: a matrix of shape [2, 3] cannot be symmetric"),
        (
            "array real general\n4000000000 4000000000",
            "line 2: a file of 63 bytes cannot hold 16000000000000000000 entries",
        ),
    ];
    for (rest, expected) in cases {
        assert_reads("read_mtx", &[(&format!("%%MatrixMarket matrix {rest}\n"), expected)]);
    }
    let cut = read("read_mtx", "%%MatrixMarket matrix array real general\n1 1\n3.14");
    assert!(cut.starts_with("line 3: the file may be cut short"), "{cut}");
    assert_reads("read_mtx", &[("", "the file is empty")]);
}

#[test]
fn edge_lists_as_people_save_them() {
    let weighted = "1 2 0.5|3 4 1.0";
    assert_reads(
        "read_edgelist",
        &[
            ("# a comment\n1 2  0.5\n\n3\t4\t1\n", weighted),
            ("\u{feff}My graph, 2024\r\n;;\r\nfrom;to;cost\r\n1;2;0.5;\r\n3;4;1;\r\n", weighted),
            ("\"a\",\"b\",\"w\"\n\"1\", \"2\", \"0.5\"\n3,4,1", weighted),
            ("1.000e+00 2.000e+00 5.000e-01\n3.000e+00 4.000e+00 1.000e+00", weighted),
            ("Source\tTarget\nNew York\tOslo\nOslo\t7", "New York Oslo|Oslo 7"),
            ("a b\nb c", "a b|b c"),
            ("# nothing", ""),
            ("dst,src\n1,2", "2 1"),
            ("weight target source\n0.5 a b", "b a 0.5"),
            ("1 2\n3 x", "1 2|3 x"),
            ("a b\n1 2\nc d", "a b|1 2|c d"),
            ("1;2;0,5\n3;4;1", weighted),
            ("1 2 0,5\r3 4 1\r", weighted),
            ("1.0 2.0 0.5\n3.0 4.0 1", weighted),
            ("1 2 {'weight': 0.5}\n3 4 {}", weighted),
            ("1,2,{'kind': 'x', 'weight': np.float64(0.5)}\n3,4,{'kind': 'y'}", weighted),
            ("1 2 0.5 1700\n3 4 1 1701", "1 2 0.5 1700|3 4 1.0 1701"),
            ("Source,Target,Type,Weight\n1,2,Directed,0.5", "1 2 0.5 Directed"),
            (",a,b\n0,10,20\n1,20,30", "10 20|20 30"),
            ("\"New York\" Oslo\nOslo \"La Paz\"", "New York Oslo|Oslo La Paz"),
            ("# tags\nrust #db\n#db #gpu\nsql rust", "rust #db|#db #gpu|sql rust"),
            ("user,item,source\n10,20,web", "10 20 web"),
            ("go to\nto from\nfrom here", "go to|to from|from here"),
            ("#source target\n#db #gpu\nsql #db", "#db #gpu|sql #db"),
            ("1 NA\n2 3", "1 NA|2 3"),
            (
                "a b c {}",
                "line 1: more than two names stand before the attributes; names with spaces need another separator",
            ),
            ("#source target\na b", "a b"),
            (
                "a b\n#db sql",
                "line 2: this may be a comment or an edge; put a space after the #, or the name in quotes",
            ),
            ("1,2\n\n3,4,5", "line 3: expected 2 fields separated by ',', but found 3"),
            ("1 2 0.5\n3 4 x", "line 2: column \"weight\": cannot read \"x\" as DOUBLE"),
        ],
    );
    let utf16: Vec<u8> = "\u{feff}é\tb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read("read_edgelist", utf16), "é b");
    assert_eq!(
        read("read_edgelist", b"# caf\xe9\ncaf\xe9 b"),
        "line 2: this is not UTF-8 text; save the file as UTF-8"
    );
}

fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[test]
fn numpy_arrays_in_any_layout() {
    let floats = [0.1f32, 2.0, 3.0, 4.0].map(f32::to_le_bytes).concat();
    let doubles = [0.1f64, 2.0].map(f64::to_be_bytes).concat();
    for (file, expected) in [
        (npy("<f4", "False", "2, 2", &floats), "1 [0.1, 2.0]|2 [3.0, 4.0]"),
        (npy("<f4", "True", "2, 2", &floats), "1 [0.1, 3.0]|2 [2.0, 4.0]"),
        (npy(">f8", "False", "1, 2", &doubles), "1 [0.1, 2.0]"),
        (
            npy("|u1", "True", "1, 2, 3", &[1, 2, 3, 4, 5, 6]),
            "1 [[1.0, 3.0, 5.0], [2.0, 4.0, 6.0]]",
        ),
        (npy("<i2", "False", "2,", &[255, 255, 7, 0]), "1 -1|2 7"),
        (npy("<f4", "False", "0, 2", &[]), ""),
        (
            npy("<f4", "False", "99999999999999, 2", &floats),
            "the header describes 799999999999992 bytes of data, but the file has 16",
        ),
        (
            npy("|O", "False", "1,", &[]),
            "only floats, integers and booleans can be read, not \"|O\"",
        ),
        (
            b"PK\x03\x04".to_vec(),
            "this .npz archive cannot be read: invalid Zip archive: Could not find EOCD",
        ),
        (b"\x93NUMPY\x01\x00\xff\xff".to_vec(), "the header is cut short, or too long"),
    ] {
        assert_eq!(read("read_npy", file), expected);
    }
    let long: Vec<u8> =
        (0..18_000).map(|position| (position / 9000 + position % 9000 / 8999) as u8).collect();
    assert!(
        read("read_npy", npy("|u1", "True", "9000, 2", &long))
            .ends_with("|8999 [0.0, 1.0]|9000 [1.0, 2.0]")
    );
}

#[test]
fn a_load_with_a_late_bad_row_stores_nothing_and_text_numbers_fit_floats() {
    let database = Database::in_memory().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    query(&database, "CREATE TABLE edges (src INT, dst INT, w FLOAT)");
    let load = |contents: String| {
        std::fs::write(&file, contents).unwrap();
        try_query(
            &database,
            "INSERT INTO edges SELECT * FROM read_edgelist($1)",
            &[file.path().to_str().into()],
        )
    };
    assert!(load("1 2 0.1\n".repeat(9000) + "1 2").unwrap_err().to_string().contains("line 9001"));
    load("3 4 0.1".into()).unwrap();
    assert_eq!(query(&database, "SELECT * FROM edges"), ["3 4 0.1"]);
}
