//! Eliminations, judged by multiplying their results back.

use algebra::{Goal, System, determinant};
use compute_bridge::{BridgeOptions, Device, Elimination, Placement};

use crate::conformance::Table;
use crate::support::{Random, gpu_bridge};

/// Row-major, with `b` read by `b(k, column)`.
fn times(a: &[f64], side: usize, columns: usize, b: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let at = |at| (0..side).map(|k| a[at / columns * side + k] * b(k, at % columns)).sum();
    (0..side * columns).map(at).collect()
}

fn assert_close(found: &[f64], expected: &[f64], label: &str) {
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() < 1e-10;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{label}");
}

fn judge(table: &mut Table<'_>, a: &[f64], goal: Goal<'_>, judge: impl Fn(&[f64], &[f64], &str)) {
    let side = a.len().isqrt();
    let system = System::new(a, (side, side), goal).unwrap();
    table.judge(&Elimination::new(system, None), system.shape(), |out, label| {
        judge(&out[..side], &out[side..], label)
    });
}

fn check_side(table: &mut Table<'_>, side: usize) {
    let mut random = Random(side as u64);
    let (a, b) = (random.values::<f64>(side * side), random.values::<f64>(side * 3));
    let identity = Vec::from_iter((0..side * side).map(|at| f64::from(at % (side + 1) == 0)));
    for (goal, b) in [(Goal::Solution(&b, (side, 3)), &b), (Goal::Inverse, &identity)] {
        judge(table, &a, goal, |survivals, x, label| {
            let columns = b.len() / side;
            assert_close(&times(&a, side, columns, |k, j| x[k * columns + j]), b, label);
            assert!(survivals.iter().all(|&it| it > 1e-6), "{label}");
        });
    }
    let gram = times(&a, side, side, |k, j| a[j * side + k]);
    judge(table, &gram, Goal::Cholesky, |survivals, l, label| {
        assert_close(&times(l, side, side, |k, j| l[j * side + k]), &gram, label);
        assert!((0..l.len()).all(|at| at % side <= at / side || l[at] == 0.0), "{label}");
        assert!(survivals.iter().all(|it| (1e-9..1.001).contains(it)), "{label}");
    });

    // Turning the rows of a triangle by one is `side` - 1 exchanges.
    let triangle = |i, j| if i == j { 1.5 } else { f64::from(i < j) * a[i * side + j] };
    let turned = (0..side * side).map(|at| triangle((at / side + 1) % side, at % side));
    judge(table, &Vec::from_iter(turned), Goal::Pivots, |_, pivots, label| {
        assert_close(&[determinant(pivots) / -(-1.5f64).powi(side as i32)], &[1.0], label)
    });

    let mut twins = a.clone();
    twins.copy_within(..side, side * (side - 1));
    let negative = Vec::from_iter(gram.iter().map(|it| -it));
    for (a, goal) in [(twins, Goal::Pivots), (negative, Goal::Cholesky)] {
        judge(table, &a, goal, |survivals, _, label| {
            assert!(side == 1 || !survivals.iter().all(|&it| it > 1e-10), "{label}")
        });
    }
}

pub fn check_eliminations(table: &mut Table<'_>) {
    [1, 7, 32, 33, 101].into_iter().for_each(|side| check_side(table, side));
}

#[test]
fn a_thread_of_a_panel_takes_several_rows() {
    let Some(bridge) = gpu_bridge(BridgeOptions::default()) else { return };
    let side = 1100;
    let (a, x) = (Random(1).values::<f64>(side * side), Random(2).values::<f64>(side));
    let b = times(&a, side, 1, |k, _| x[k]);
    let op = Elimination::new(
        System::new(&a, (side, side), Goal::Solution(&b, (side, 1))).unwrap(),
        None,
    );
    let (out, decision) = bridge.run(&op, Placement::Gpu).unwrap();
    assert_eq!(decision.device, Device::Gpu, "{}", decision.reason);
    assert_close(&out[side..], &x, "the solution");
}
