//! The inputs of the conformance table, and what a plain reference computes from them.

use compute_bridge::{Csr, Element, Gemm, Gram, Matrix, Reduce, Spmm};

use crate::support::Random;

/// A right value, and how far rounding may move it.
#[derive(Debug, Clone, Copy)]
pub struct Expected {
    pub value: f64,
    pub tolerance: f64,
}

impl Expected {
    /// Neumaier's compensated sum. Any order of summation in `T` is within n·ε·Σ|terms| of it.
    fn sum<T: Element>(terms: &[f64]) -> Self {
        let (mut sum, mut lost) = (0.0f64, 0.0);
        for &term in terms {
            let next = sum + term;
            lost += if sum.abs() >= term.abs() { (sum - next) + term } else { (term - next) + sum };
            sum = next;
        }
        if !sum.is_finite() {
            return Self { value: sum, tolerance: 0.0 };
        }
        let magnitude: f64 = terms.iter().map(|term| term.abs()).sum();
        Self {
            value: sum + lost,
            tolerance: terms.len() as f64 * T::epsilon().widened() * magnitude,
        }
    }

    pub fn admits(self, actual: f64) -> bool {
        if self.value.is_nan() {
            return actual.is_nan() && actual.is_sign_positive();
        }
        actual == self.value || (actual - self.value).abs() <= self.tolerance
    }
}

fn plant_specials<T: Element>(values: &mut [T], random: &mut Random) {
    for special in [T::nan(), -T::nan(), T::infinity(), T::neg_infinity(), T::zero()] {
        values[random.below(values.len())] = special;
    }
}

#[derive(Debug, Clone, Copy)]
pub struct GemmCase {
    counts: (usize, usize),
    m: usize,
    k: usize,
    n: usize,
    transposed: (bool, bool),
    specials: bool,
}

pub fn gemm_cases() -> Vec<GemmCase> {
    let plain =
        |m, k, n| GemmCase { counts: (1, 1), m, k, n, transposed: (false, false), specials: false };
    let mut cases = vec![
        plain(1, 1, 1),
        plain(33, 17, 65),
        plain(128, 8, 128),
        plain(129, 9, 131),
        plain(700, 5, 3),
        plain(3, 5, 300),
        plain(1, 70, 90),
        plain(90, 70, 1),
        plain(5, 1100, 7),
        plain(3, 9000, 2),
        plain(150, 40, 270),
        GemmCase { specials: true, ..plain(19, 13, 21) },
        GemmCase { counts: (3, 3), ..plain(2, 530, 3) },
    ];
    for transposed in [(false, false), (true, false), (false, true), (true, true)] {
        cases.push(GemmCase { transposed, ..plain(37, 23, 41) });
        for counts in [(9, 9), (1, 9), (9, 1)] {
            cases.push(GemmCase { counts, transposed, ..plain(7, 5, 6) });
        }
        cases.push(GemmCase { counts: (2, 2), transposed, ..plain(20, 18, 17) });
    }
    cases
}

impl GemmCase {
    pub fn with<T: Element>(self, check: impl FnOnce(&Gemm<'_, T>, &[Expected])) {
        let Self { counts, m, k, n, transposed, specials } = self;
        let mut random = Random(0x9e37_79b9_7f4a_7c15);
        let mut a = random.values::<T>(counts.0 * m * k);
        let mut b = random.values::<T>(counts.1 * k * n);
        if specials {
            plant_specials(&mut a, &mut random);
            plant_specials(&mut b, &mut random);
        }
        let mut expected = Vec::new();
        for product in 0..counts.0.max(counts.1) {
            let a = &a[product % counts.0 * m * k..];
            let b = &b[product % counts.1 * k * n..];
            for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
                let left = |l: usize| a[if transposed.0 { l * m + i } else { i * k + l }].widened();
                let right =
                    |l: usize| b[if transposed.1 { j * k + l } else { l * n + j }].widened();
                expected.push(Expected::sum::<T>(
                    &(0..k).map(|l| left(l) * right(l)).collect::<Vec<_>>(),
                ));
            }
        }
        let view = |values, count, rows, columns, transposed| match transposed {
            true => Matrix::batch(values, count, columns, rows).unwrap().transposed(),
            false => Matrix::batch(values, count, rows, columns).unwrap(),
        };
        let op = Gemm::new(
            view(&a, counts.0, m, k, transposed.0),
            view(&b, counts.1, k, n, transposed.1),
        );
        check(&op.unwrap(), &expected);
    }
}

#[derive(Debug, Clone, Copy)]
pub struct GramCase {
    rows: usize,
    width: usize,
    targets: usize,
    specials: bool,
}

pub fn gram_cases() -> [GramCase; 5] {
    let plain = |rows, width, targets| GramCase { rows, width, targets, specials: false };
    let with_specials = GramCase { specials: true, ..plain(19, 9, 1) };
    [plain(1, 1, 1), plain(700, 5, 2), plain(9, 131, 3), plain(4200, 2, 1), with_specials]
}

impl GramCase {
    pub fn with<T: Element>(self, check: impl FnOnce(&Gram<'_, T>, &[Expected])) {
        let Self { rows, width, targets, specials } = self;
        let mut random = Random(0x9e37_79b9_7f4a_7c15);
        let mut x = random.values::<T>(rows * width);
        let (centre, y) = (random.values::<f64>(width), random.values::<f64>(rows * targets));
        if specials {
            plant_specials(&mut x, &mut random);
        }
        let at = |row: usize, column: usize| match column.checked_sub(width) {
            None => x[row * width + column].widened() - centre[column],
            Some(target) => y[row * targets + target],
        };
        let cells = (0..width + targets).flat_map(|i| (0..width).map(move |j| (i, j)));
        let terms = cells.map(|(i, j)| Vec::from_iter((0..rows).map(|it| at(it, i) * at(it, j))));
        let expected = Vec::from_iter(terms.map(|terms| Expected::sum::<f64>(&terms)));
        let (x, y) = (Matrix::new(&x, rows, width), Matrix::new(&y, rows, targets));
        check(&Gram::new(x.unwrap(), &centre, y.unwrap()).unwrap(), &expected);
    }
}

#[derive(Debug, Clone, Copy)]
pub struct SpmmCase {
    rows: usize,
    /// The lengths of every seventh row; the rest have up to 9 entries.
    hubs: &'static [usize],
    width: usize,
    reduce: Reduce,
    weighted: bool,
    specials: bool,
}

pub fn spmm_cases() -> Vec<SpmmCase> {
    let mut cases = Vec::new();
    for (reduce, weighted) in
        [(Reduce::Sum, true), (Reduce::Mean, false), (Reduce::Min, false), (Reduce::Max, true)]
    {
        let plain = SpmmCase { rows: 150, hubs: &[], width: 8, reduce, weighted, specials: false };
        cases.extend([
            SpmmCase { width: 1, hubs: &[256, 257, 31], ..plain },
            SpmmCase { width: 36, rows: 40, hubs: &[300, 9000], ..plain },
            SpmmCase { width: 3, specials: true, weighted: !weighted, ..plain },
            SpmmCase { specials: true, hubs: &[500, 400, 512], ..plain },
        ]);
    }
    cases
}

impl SpmmCase {
    pub fn longest_row(self) -> usize {
        self.hubs.iter().copied().max().unwrap_or(0)
    }

    pub fn with<T: Element>(self, check: impl FnOnce(&Spmm<'_, T>, &[Expected])) {
        const SOURCES: usize = 100;
        let Self { rows, hubs, width, reduce, weighted, specials } = self;
        let mut random = Random(0x2545_f491_4f6c_dd1d);
        let (mut offsets, mut columns) = (vec![0], Vec::new());
        for row in 0..rows {
            let len = hubs
                .get(row / 7)
                .filter(|_| row % 7 == 3)
                .copied()
                .unwrap_or_else(|| random.below(10));
            columns.extend((0..len).map(|_| random.below(SOURCES) as u32));
            offsets.push(columns.len() as u32);
        }
        let weights = weighted.then(|| random.values::<T>(columns.len()));
        let mut x = random.values::<T>(SOURCES * width);
        if specials {
            plant_specials(&mut x, &mut random);
        }

        let mut expected = Vec::new();
        for (row, column) in
            offsets.windows(2).flat_map(|row| (0..width).map(move |column| (row, column)))
        {
            let term = |entry: usize| {
                let value = x[columns[entry] as usize * width + column];
                weights.as_ref().map_or(value, |weights| weights[entry] * value).widened()
            };
            let terms: Vec<f64> = (row[0] as usize..row[1] as usize).map(term).collect();
            let extreme = |pick: fn(f64, f64) -> f64| {
                let value = terms.iter().copied().reduce(pick).unwrap_or(0.0);
                Expected {
                    value: if terms.iter().any(|term| term.is_nan()) { f64::NAN } else { value },
                    tolerance: 0.0,
                }
            };
            let sum = Expected::sum::<T>(&terms);
            let count = terms.len().max(1) as f64;
            expected.push(match reduce {
                Reduce::Sum => sum,
                Reduce::Mean => {
                    Expected { value: sum.value / count, tolerance: sum.tolerance / count }
                }
                Reduce::Min => extreme(f64::min),
                _ => extreme(f64::max),
            });
        }
        let csr = Csr::new(offsets, columns, weights, SOURCES).unwrap();
        check(
            &Spmm::new(&csr, Matrix::new(&x, SOURCES, width).unwrap(), reduce).unwrap(),
            &expected,
        );
    }
}
