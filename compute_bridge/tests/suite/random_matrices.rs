//! Random matrices: how their cells are spread, and products against the cells as they are listed.

use compute_bridge::{Element, RandomMatrix, RandomProduct};

use crate::cases::Expected;
use crate::conformance::Table;
use crate::support::Random;

fn cells_of(matrix: &RandomMatrix, row: u32) -> Vec<(usize, f32)> {
    let mut cells = Vec::new();
    for block in 0..matrix.blocks() as u32 {
        matrix.visit_block(row, block, |column, value| cells.push((column as usize, value)));
    }
    cells
}

pub fn check_random_products<T: Element>(table: &mut Table<'_>) {
    let cases = [
        ([9, 5], 1.0, 1),
        ([60, 70], 0.3, 3),
        ([700, 1], 0.5, 1),
        ([5000, 3000], 0.004, 1),
        ([3, 9000], 0.6, 2),
    ];
    for case @ (shape, density, width) in cases {
        let matrix = RandomMatrix::new(shape, density, 7, [-0.3, 1.0]).unwrap();
        let rows = Vec::from_iter((0..shape[0] as u32).filter(|row| row % 7 != 1));
        for is_transposed in [false, true] {
            let [depth, len] =
                if is_transposed { [rows.len(), shape[1]] } else { [shape[1], rows.len()] };
            let (x, mut expected) =
                (Random(3).values::<T>(depth * width), vec![[0.0; 3]; len * width]);
            for (at, &row) in rows.iter().enumerate() {
                for (column, value) in cells_of(&matrix, row) {
                    let [from, to] = if is_transposed { [at, column] } else { [column, at] };
                    for lane in 0..width {
                        let (term, [sum, size, terms]) = (
                            f64::from(value) * x[from * width + lane].widened(),
                            &mut expected[to * width + lane],
                        );
                        (*sum, *size, *terms) = (*sum + term, *size + term.abs(), *terms + 1.0);
                    }
                }
            }
            let bounded = |[value, size, terms]: [f64; 3]| Expected {
                value,
                tolerance: terms * T::epsilon().widened() * size,
            };
            let op = RandomProduct::new(&matrix, &rows, is_transposed, (&x, width)).unwrap();
            table.check(
                &op,
                &Vec::from_iter(expected.into_iter().map(bounded)),
                (case, is_transposed),
            );
        }
    }
}

/// The counts of rows, of columns and of neighbouring pairs must each vary as those of independent cells do.
#[test]
fn cells_are_independent_and_never_repeat() {
    for (side, density) in [(400, 0.9), (600, 0.3), (2000, 0.02), (30_000, 0.0003)] {
        let matrix = RandomMatrix::new([side; 2], density, 1, [0.0, 1.0]).unwrap();
        let (mut of_rows, mut of_columns, mut neighbours, mut total) =
            (Vec::new(), vec![0.0; side], 0.0, 0.0);
        for row in 0..side as u32 {
            let mut cells = cells_of(&matrix, row);
            cells.sort_by_key(|cell| cell.0);
            assert!(cells.windows(2).all(|pair| pair[0].0 < pair[1].0));
            neighbours += cells.windows(2).filter(|pair| pair[0].0 + 1 == pair[1].0).count() as f64;
            total += cells.iter().map(|cell| f64::from(cell.1)).sum::<f64>();
            of_rows.push(cells.len() as f64);
            cells.iter().for_each(|cell| of_columns[cell.0] += 1.0);
        }
        let (lines, mean) = (side as f64, side as f64 * density);
        for counts in [of_rows, of_columns] {
            let spread = counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>()
                / (lines * mean * (1.0 - density));
            assert!(
                (spread - 1.0).abs() < 5.0 * (2.0 / lines).sqrt(),
                "{spread} at a density of {density}"
            );
        }
        let pairs = lines * (lines - 1.0) * density * density;
        assert!(
            (neighbours - pairs).abs() < 7.0 * pairs.sqrt(),
            "{neighbours} neighbours, not {pairs}"
        );
        assert!((total - lines * mean / 2.0).abs() < 3.0 * (lines * mean).sqrt());
    }
}
