//! Summaries of groups, against their definitions.

use compute_bridge::{Csr, Element, Gathered, GroupGram, GroupSummary, Matrix, RowIndex};

use crate::conformance::Table;
use crate::support::Random;

const WIDTH: usize = 11;
const SOURCES: usize = 300;
/// Among the groups, one has no rows, and some have fewer than columns or more than one task takes.
const OFFSETS: [u32; 7] = [0, 0, 1, 6, 300, 340, 5000];

pub fn check_group_grams<T: Element>(table: &mut Table<'_>) {
    let (mut random, rows) = (Random(3), OFFSETS[6] as usize);
    let (x, other, y) = (
        random.values::<T>(SOURCES * WIDTH),
        random.values::<f32>(rows * 2),
        random.values::<T>(rows),
    );
    let index =
        RowIndex::new((0..rows).map(|_| random.below(SOURCES) as u32).collect(), SOURCES).unwrap();
    let groups = Csr::new(OFFSETS, Vec::from_iter(0..rows as u32), Some(y.clone()), rows).unwrap();
    let first =
        Gathered { matrix: Matrix::new(&x, SOURCES, WIDTH).unwrap().into(), index: Some(&index) };
    let second = Gathered { matrix: Matrix::new(&other, rows, 2).unwrap().into(), index: None };

    let x = |row: usize, column: usize| x[index.rows()[row] as usize * WIDTH + column].widened();
    let members = |group: usize| OFFSETS[group] as usize..OFFSETS[group + 1] as usize;
    let sum = |group, term: &dyn Fn(usize) -> f64| members(group).map(term).sum::<f64>();
    let mut check = |summary, residual: &dyn Fn(&[T], usize, usize) -> f64| {
        table.judge(
            &GroupGram::new(&groups, first, summary).unwrap(),
            "a summary",
            |out, label| {
                for (group, own) in out.chunks(out.len() / 6).enumerate() {
                    let worst = (0..own.len())
                        .map(|at| residual(own, group, at).abs())
                        .max_by(f64::total_cmp);
                    assert!(
                        worst.unwrap() < 100.0 * T::epsilon().widened(),
                        "{label}: {group} is off by {worst:?}"
                    );
                }
            },
        );
    };
    check(GroupSummary::Products(second, true), &|found, group, at| {
        let term =
            |row: usize| y[row].widened() * x(row, at / 2) * f64::from(other[row * 2 + at % 2]);
        found[at].widened() - sum(group, &term) / members(group).len().max(1) as f64
    });
    check(GroupSummary::Covariance, &|found, group, at| {
        let (count, columns) = (members(group).len() as f64, [at / WIDTH, at % WIDTH]);
        let means = columns.map(|column| sum(group, &|row| x(row, column)) / count);
        let scatter =
            sum(group, &|row| (x(row, columns[0]) - means[0]) * (x(row, columns[1]) - means[1]));
        found[at].widened() - scatter / (count - 1.0).max(1.0)
    });
    // At the least error, its gradient is zero. The tiny penalty leaves the small groups to a QR.
    for penalty in [0.5, 1e-12] {
        check(GroupSummary::Ridge(penalty), &|found, group, at| {
            let fitted = |row| (0..WIDTH).map(|it| x(row, it) * found[it].widened()).sum::<f64>();
            let slope = sum(group, &|row| x(row, at) * (y[row].widened() - fitted(row)));
            (slope - penalty * found[at].widened()) / members(group).len().max(1) as f64
        });
    }
}
