//! Panels are tiny under test, so small matrices take every path that large ones do.

use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Context, Dense, Error, Goal, LeastSquares, Moments, Operand, Products, System};

#[derive(Default)]
struct Counted(AtomicUsize);

impl Products for Counted {
    fn multiply(
        &self,
        a: Operand<'_>,
        b: Operand<'_>,
        take: &mut dyn FnMut(&[f64]),
    ) -> Result<(), String> {
        let [a, b] = [a, b].map(|Operand { values, rows, columns, is_transposed }| {
            let stored = Dense::from_fn(rows, columns, |i, j| values[i * columns + j]);
            if is_transposed { transposed(&stored) } else { stored }
        });
        self.0.fetch_add(1, Ordering::Relaxed);
        take(times(&a, &b).values());
        Ok(())
    }
}

static PRODUCTS: Counted = Counted(AtomicUsize::new(0));
const CONTEXT: Context<'static> = Context { products: &PRODUCTS, threads: 1 };

impl Context<'_> {
    fn reach(self, a: &Dense, goal: Goal<'_>) -> Result<Dense, Error> {
        let system = System::new(a.values(), a.shape(), goal)?;
        let ((side, columns), mut out) = (system.shape(), vec![f64::NAN; system.output_len()]);
        assert!(self.admits(system)?);
        let mut result = out.split_off(side);
        self.eliminate(system, &mut out, &mut result)?;
        let result = Dense::new(side, columns, result);
        if self.is_singular(system, &out)? { Err(Error::Singular) } else { Ok(result) }
    }

    fn inverse(self, a: &Dense) -> Result<Dense, Error> {
        self.reach(a, Goal::Inverse)
    }

    fn determinant(self, a: &Dense) -> Result<f64, Error> {
        self.reach(a, Goal::Pivots).map(|pivots| crate::determinant(pivots.values()))
    }
}

fn transposed(a: &Dense) -> Dense {
    Dense::of(a.view().transpose())
}

fn times(a: &Dense, b: &Dense) -> Dense {
    let at = |i, j| (0..a.shape().1).map(|k| a.view()[(i, k)] * b.view()[(k, j)]).sum();
    Dense::from_fn(a.shape().0, b.shape().1, at)
}

fn diagonal(values: &[f64]) -> Dense {
    Dense::from_fn(values.len(), values.len(), |i, j| if i == j { values[i] } else { 0.0 })
}

fn random(rows: usize, columns: usize, seed: u32) -> Dense {
    let angle = |i, j| (f64::from(seed % 1000) + 1.7 * (i * columns + j + 1) as f64).powi(2);
    Dense::from_fn(rows, columns, |i, j| angle(i, j).sin())
}

#[track_caller]
fn assert_close(a: &Dense, b: &Dense) {
    assert_eq!(a.shape(), b.shape());
    assert!(a.values().iter().zip(b.values()).all(|(a, b)| (a - b).abs() < 1e-9), "{a:?} {b:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn factors_multiply_back(rows in 0usize..20, columns in 0usize..20, seed: u32) {
        let a = random(rows, columns, seed);
        let identity = diagonal(&vec![1.0; rows.min(columns)]);
        let [q, r] = CONTEXT.qr(&a).unwrap();
        assert_close(&times(&q, &r), &a);
        assert_close(&times(&transposed(&q), &q), &identity);
        assert!((0..r.shape().0).all(|i| r.view()[(i, i)] >= 0.0 && (0..i).all(|j| r.view()[(i, j)] == 0.0)));
        let [u, s, vt] = CONTEXT.svd(&a).unwrap();
        assert_close(&times(&times(&u, &diagonal(s.values())), &vt), &a);
        assert_close(&times(&transposed(&u), &u), &identity);
    }

    #[test]
    fn the_svd_of_a_symmetric_matrix_multiplies_back(side in 0usize..20, seed: u32) {
        let half = random(side, side, seed);
        let a = Dense::from_fn(side, side, |i, j| half.view()[(i.min(j), i.max(j))]);
        let [u, s, vt] = CONTEXT.svd(&a).unwrap();
        assert_close(&times(&times(&u, &diagonal(s.values())), &vt), &a);
        assert!(s.values().iter().rev().is_sorted() && s.values().iter().all(|&it| it >= 0.0));
    }

    #[test]
    fn square_systems_agree_with_each_other(side in 0usize..20, seed: u32) {
        let (a, b) = (random(side, side, seed), random(side, 3, seed / 7));
        assert_close(&times(&a, &CONTEXT.reach(&a, Goal::Solution(b.values(), b.shape())).unwrap()), &b);
        let gram = times(&a, &transposed(&a));
        let l = CONTEXT.reach(&gram, Goal::Cholesky).unwrap();
        assert_close(&times(&l, &transposed(&l)), &gram);
        let [values, vectors] = CONTEXT.eigh(&gram).unwrap();
        assert_close(&times(&gram, &vectors), &times(&vectors, &diagonal(values.values())));
        assert!(values.values().is_sorted());
        let other = random(side, side, seed / 3);
        let [of_a, of_other, of_both] = [&a, &other, &times(&a, &other)].map(|m| CONTEXT.determinant(m).unwrap());
        assert!((of_a * of_other / of_both - 1.0).abs() < 1e-7);
    }

    #[test]
    fn merged_ridge_solves_the_normal_equations(rows in 1usize..30, features in 1usize..14, seed: u32) {
        let (x, y) = (random(rows, features, seed), random(rows, 2, seed / 5));
        let mut parts = [(); 2].map(|()| LeastSquares::new(features, 2));
        for (row, (x, y)) in x.values().chunks(features).zip(y.values().chunks(2)).enumerate() {
            parts[row % 2].push(CONTEXT, &[x, y].concat()).unwrap();
        }
        let state = parts[1].state(CONTEXT).unwrap();
        parts[0].merge(CONTEXT, &state).unwrap();
        let gram = times(&transposed(&x), &x);
        let normal = Dense::from_fn(features, features, |i, j| gram.view()[(i, j)] + f64::from(i == j) / 2.0);
        assert_close(&times(&normal, &parts[0].coefficients(CONTEXT, 0.5).unwrap()), &times(&transposed(&x), &y));
    }
}

/// Xᵀ · X above Yᵀ · X.
fn gram(x: &Dense, y: &Dense) -> Vec<f64> {
    [x, y].map(|left| times(&transposed(left), x).values().to_vec()).concat()
}

#[test]
fn a_gram_matrix_stands_for_its_rows() {
    let (x, y, centre) = (random(60, 6, 1), random(60, 2, 2), [0.25; 6]);
    let mut fits = [(); 2].map(|()| LeastSquares::new(6, 2));
    let mut moments = [(); 2].map(|()| Moments::new(6));
    for (x, y) in x.values().chunks(6).zip(y.values().chunks(2)) {
        fits[0].push(CONTEXT, &[x, y].concat()).unwrap();
        moments[0].push(CONTEXT, x).unwrap();
    }
    assert!(fits[1].add_gram(CONTEXT, 60.0, &gram(&x, &y)).unwrap());
    let deviations = Dense::from_fn(60, 6, |i, j| x.view()[(i, j)] - centre[j]);
    moments[1].add_gram(60.0, &centre, &gram(&deviations, &Dense::new(60, 1, vec![1.0; 60])));
    let [by_rows, at_once] = fits.map(|mut it| it.coefficients(CONTEXT, 0.0).unwrap());
    assert_close(&by_rows, &at_once);
    let [by_rows, at_once] = moments.map(|mut it| it.covariance(CONTEXT).unwrap().unwrap());
    assert_close(&by_rows, &at_once);

    let nearly_parallel = Dense::from_fn(60, 6, |i, j| 1000.0 + x.view()[(i, j)]);
    assert!(!LeastSquares::new(6, 2).add_gram(CONTEXT, 60.0, &gram(&nearly_parallel, &y)).unwrap());
}

#[test]
fn threads_share_the_passes_over_a_large_matrix() {
    let (a, context) = (random(190, 530, 1), Context { threads: 4, ..CONTEXT });
    assert_eq!(context.by_columns(a.view()).view(), a.view());
    assert_eq!(context.copy(190, 530, a.values()), a);
    let square = random(201, 201, 1);
    let inverse = context.inverse(&square).unwrap();
    assert_close(&Dense::of((square.view() * inverse.view()).as_ref()), &diagonal(&[1.0; 201]));
}

#[test]
fn every_factorisation_hands_out_its_products() {
    let a = random(12, 12, 1);
    let gram = times(&a, &transposed(&a));
    let runs: [&dyn Fn(Context<'_>) -> bool; 3] =
        [&|on| on.inverse(&a).is_ok(), &|on| on.qr(&a).is_ok(), &|on| {
            on.reach(&gram, Goal::Cholesky).is_ok()
        }];
    for run in runs {
        let products = Counted::default();
        assert!(run(Context { products: &products, threads: 2 }));
        assert!(products.0.into_inner() > 0);
    }
}

#[test]
fn singularity_is_judged_apart_from_scale() {
    let of_rank_three =
        [[66, -27, 10, -5], [36, 14, -40, -46], [120, -2, -63, -6], [-65, 20, 3, -12]];
    let of_rank_five = times(&random(12, 5, 1), &random(5, 12, 2));
    for singular in [
        Dense::from_fn(3, 3, |i, j| (3 * i + j + 1) as f64),
        diagonal(&[0.0; 9]),
        of_rank_five,
        Dense::from_fn(4, 4, |i, j| of_rank_three[i][j].into()),
    ] {
        assert_eq!(CONTEXT.inverse(&singular), Err(Error::Singular));
    }
    let determinant = CONTEXT.determinant(&diagonal(&[1e200, 1e200, -1e-200, 1e-200])).unwrap();
    assert!((determinant + 1.0).abs() < 1e-15);
    assert!(CONTEXT.inverse(&Dense::from_fn(10, 10, |i, j| 1.0 / (i + j + 1) as f64)).is_ok());
    for scale in [0.0, 2f64.powi(-1000), 2f64.powi(1000)] {
        let a = diagonal(&[2.0 * scale, scale]);
        assert_eq!(CONTEXT.svd(&a).unwrap()[1].values(), [2.0 * scale, scale]);
        assert_eq!(CONTEXT.eigh(&a).unwrap()[0].values(), [scale, 2.0 * scale]);
    }
}

#[test]
fn qr_takes_columns_from_both_ends_of_the_range() {
    let scales = [2f64.powi(1021), 2f64.powi(-1000)];
    let scaled = |a: [[f64; 2]; 2], by: [f64; 2]| Dense::from_fn(2, 2, |i, j| a[i][j] * by[j]);
    let [q, r] = CONTEXT.qr(&scaled([[3.0, 5.0], [4.0, 0.0]], scales)).unwrap();
    assert_close(&q, &scaled([[0.6, 0.8], [0.8, -0.6]], [1.0; 2]));
    let r = Dense::from_fn(2, 2, |i, j| r.view()[(i, j)] / scales[j]);
    assert_close(&r, &scaled([[5.0, 3.0], [0.0, 4.0]], [1.0; 2]));
}

#[test]
fn long_streams_keep_their_digits_in_bounded_memory() {
    let (mut fit, mut twins) = (LeastSquares::new(2, 1), LeastSquares::new(2, 1));
    let mut parts = [(); 2].map(|()| Moments::new(1));
    for row in 0..20_000 {
        let step = f64::from(row % 2);
        // Within any block, this column is about 10⁻¹² from a multiple of the first.
        fit.push(CONTEXT, &[1.0, 4e11 + step, 3.0 * step]).unwrap();
        twins.push(CONTEXT, &[0.1 * f64::from(row), 0.3 * f64::from(row), step]).unwrap();
        parts[usize::from(row > 7000)].push(CONTEXT, &[1e15 + step]).unwrap();
    }
    assert!(fit.bytes().max(parts[1].bytes()) < 64 << 10);
    assert!((fit.coefficients(CONTEXT, 0.0).unwrap().values()[1] - 3.0).abs() < 0.01);
    assert_eq!(twins.coefficients(CONTEXT, 0.0), Err(Error::RankDeficient { rank: 1, columns: 2 }));
    let state = parts[1].state(CONTEXT).unwrap();
    parts[0].merge(CONTEXT, &state).unwrap();
    let variance = parts[0].covariance(CONTEXT).unwrap().unwrap().values()[0];
    assert!((variance - 5000.0 / 19_999.0).abs() < 1e-14);
}
