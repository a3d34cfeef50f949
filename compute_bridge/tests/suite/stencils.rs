//! The stencil's cases, against its definition.

use compute_bridge::Boundary::{Nearest, Wrap, Zero};
use compute_bridge::{Boundary, Element, Grid, Stencil};

use crate::cases::Expected;
use crate::conformance::Table;
use crate::support::Random;

/// The sizes of the grid and of the weights, and the steps. Under tiny limits, the first three are cut into slabs.
const CASES: [(&[usize], &[usize], usize); 6] = [
    (&[1500], &[5], 3),
    (&[150, 9], &[3, 5], 5),
    (&[90, 3, 5], &[3, 3, 3], 4),
    (&[2, 3], &[7, 9], 2),
    (&[1], &[1], 1),
    (&[21, 19, 140], &[3, 1, 3], 1),
];

fn step(
    grid: &[f64],
    sizes: &[usize],
    weights: &[f64],
    spans: &[usize],
    boundary: Boundary,
) -> Vec<f64> {
    let neighbour = |mut cell: usize, mut weight: usize| {
        let (mut found, mut stride) = (0, 1);
        for (&size, &span) in sizes.iter().zip(spans).rev() {
            let at = (cell % size + weight % span) as i64 - (span / 2) as i64;
            let inside = if boundary == Wrap {
                at.rem_euclid(size as i64)
            } else {
                at.clamp(0, size as i64 - 1)
            };
            (boundary != Zero || inside == at).then_some(())?;
            (found, stride, cell, weight) =
                (found + stride * inside as usize, stride * size, cell / size, weight / span);
        }
        Some(grid[found])
    };
    let terms = |cell| {
        (0..weights.len())
            .filter(|&it| weights[it] != 0.0)
            .filter_map(move |it| Some(weights[it] * neighbour(cell, it)?))
    };
    (0..grid.len()).map(|cell| terms(cell).sum()).collect()
}

pub fn check_stencils<T: Element>(table: &mut Table<'_>) {
    let boundaries = |case: usize| {
        [Zero, Nearest, Wrap]
            .into_iter()
            .take(if case < 4 { 3 } else { 1 })
            .map(move |it| (CASES[case], it))
    };
    for case @ ((sizes, spans, steps), boundary) in (0..CASES.len()).flat_map(boundaries) {
        let [mut grid, mut weights] =
            [sizes, spans].map(|it| Random(7).values::<T>(it.iter().product()));
        weights.iter_mut().skip(1).step_by(3).for_each(|weight| *weight = T::zero());
        // It spreads only through the weights that are not 0.
        grid.get_mut(700).into_iter().for_each(|cell| *cell = T::nan());
        let result = |change: fn(f64) -> f64| {
            let [grid, weights] = [&grid, &weights]
                .map(|all| Vec::from_iter(all.iter().map(|it| change(it.widened()))));
            (0..steps).fold(grid, |grid, _| step(&grid, sizes, &weights, spans, boundary))
        };
        let share = (steps * (weights.len() + 1)) as f64 * T::epsilon().widened();
        let expected = result(|it| it).into_iter().zip(result(f64::abs));
        let expected = Vec::from_iter(
            expected.map(|(value, magnitude)| Expected { value, tolerance: share * magnitude }),
        );
        let op = Stencil::new(
            Grid::new(&grid, sizes).unwrap(),
            Grid::new(&weights, spans).unwrap(),
            steps,
            boundary,
        );
        table.check(&op.unwrap(), &expected, case);
    }
}
