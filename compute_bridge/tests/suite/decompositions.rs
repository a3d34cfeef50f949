//! QR, judged by multiplying its factors back.

use compute_bridge::Qr;

use crate::conformance::Table;
use crate::support::Random;

fn check(table: &mut Table<'_>, a: &[f64], (rows, columns): (usize, usize)) {
    let rank = rows.min(columns);
    table.judge(&Qr::new(a, (rows, columns), None).unwrap(), (rows, columns), |out, label| {
        let (q, r) = out.split_at(rows * rank);
        for column in 0..columns {
            let given = |row: usize| a[row * columns + column];
            let largest = (0..rows).map(|row| given(row).abs()).fold(0.0, f64::max);
            for row in 0..rows {
                let back: f64 =
                    (0..rank).map(|k| q[row * rank + k] * r[k * columns + column]).sum();
                assert!((back - given(row)).abs() <= 1e-12 * largest, "{label}: {row}, {column}");
            }
        }
        for (i, j) in (0..rank * rank).map(|at| (at / rank, at % rank)) {
            let product: f64 = q.chunks(rank).map(|row| row[i] * row[j]).sum();
            assert!((product - f64::from(i == j)).abs() < 1e-12, "{label}: columns {i}, {j}");
            let cell = r[i * columns + j];
            assert!(j > i || cell == 0.0 || (i == j && cell > 0.0), "{label}: r at {i}, {j}");
        }
    });
}

pub fn check_decompositions(table: &mut Table<'_>) {
    let graded = [1.0, 1.0, 0.0, 3e-200, 0.0, 4e-200];
    table.judge(&Qr::new(&graded, (3, 2), None).unwrap(), "graded rows", |out, label| {
        assert!((out[9] / 5e-200 - 1.0).abs() < 1e-12, "{label}: {out:?}")
    });

    for (rows, columns) in [(1, 1), (1, 4), (9, 7), (32, 32), (33, 70), (301, 101), (9000, 5)] {
        let mut a = Random(rows as u64).values::<f64>(rows * columns);
        check(table, &a, (rows, columns));

        // Columns from both ends of the range, one of zeros, and one that repeats its neighbour.
        for row in a.chunks_mut(columns).filter(|_| columns > 4) {
            (row[0], row[1], row[2], row[4]) = (row[0] * 1e300, row[1] * 1e-300, 0.0, row[3]);
        }
        check(table, &a, (rows, columns));

        a[rows * columns / 2] = f64::INFINITY;
        table.judge(&Qr::new(&a, (rows, columns), None).unwrap(), "infinity", |out, label| {
            assert!(out.iter().all(|it| it.is_nan()), "{label}")
        });
    }
}
