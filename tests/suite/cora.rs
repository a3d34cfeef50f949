//! The Cora citation graph, from the command line, against figures that SciPy computed in f64.

use gemmdb::Database;

use crate::support::{Way, command, stdout_of, test_data};

const SQL: &str = "
CREATE VIEW nodes AS SELECT id, features AS x FROM 'cora_nodes.parquet';
CREATE VIEW edges AS SELECT src, dst FROM 'cora_edges.parquet';

SELECT array_sum(sum(CAST(total AS DOUBLE[]))), array_sum(sum(CAST(mean AS DOUBLE[]))), array_sum(sum(CAST(most AS DOUBLE[])))
FROM (SELECT sum(x) AS total, avg(x) AS mean, vec_max(x) AS most FROM edges JOIN nodes ON id = src GROUP BY dst);

-- H = S·S·X, where S = D^-½ (A + I) D^-½.
WITH looped AS (SELECT src, dst FROM edges UNION ALL SELECT id AS src, id AS dst FROM nodes),
     degree AS (SELECT dst AS id, count(*) AS d FROM looped GROUP BY dst),
     s AS (SELECT src, dst, 1 / sqrt(CAST(a.d * b.d AS DOUBLE)) AS w FROM looped JOIN degree a ON a.id = src JOIN degree b ON b.id = dst),
     one_hop AS (SELECT dst AS id, sum(w * x) AS x FROM s JOIN nodes ON id = src GROUP BY dst),
     two_hops AS (SELECT dst AS id, sum(w * x) AS h FROM s JOIN one_hop ON id = src GROUP BY dst)
SELECT array_sum(sum(h)), array_sum(sum(h * h)) FROM two_hops;

SELECT concat_ws(' ', op, device, dtype) FROM system.decisions WHERE op = 'spmm' ORDER BY id;
";

#[test]
fn neighbour_sums_and_two_hops() {
    let Some(data) = test_data() else { return };
    for way in Way::available(&Database::in_memory().unwrap()) {
        let printed = stdout_of(command().current_dir(&data).args([
            "--format",
            "csv",
            "-c",
            &way.settings(),
            "-c",
            SQL,
        ]));
        let lines: Vec<_> = printed.lines().collect();
        let figures = [lines[1], lines[3]].join(",");
        let figures: Vec<f64> = figures.split(',').map(|figure| figure.parse().unwrap()).collect();
        let expected = [
            (192885.0, 0.0),
            (49295.468925, 2e-3),
            (149735.0, 0.0),
            (46136.66304622, 1e-7),
            (11772.02213443, 1e-7),
        ];
        assert_eq!(figures.len(), expected.len());
        for (figure, (right, tolerance)) in figures.into_iter().zip(expected) {
            assert!((figure - right).abs() <= tolerance, "{way:?}: {figure} is not {right}");
        }
        let kernels = ["f32", "f32", "f32", "f64", "f64", "f64", "f64"]
            .map(|dtype| format!("spmm {} {dtype}", way.device()));
        assert_eq!(lines[5..], kernels[..if way == Way::Plain { 0 } else { 7 }]);
    }
}
