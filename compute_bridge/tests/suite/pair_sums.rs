//! Sums over all pairs, against the distances taken one by one.

use compute_bridge::{
    Element, Function, Matrix, Metric, PairFormula, PairSide, PairStep, PairSums, norm,
};

use crate::cases::Expected;
use crate::conformance::Table;
use crate::support::Random;

/// A count of the items that are nearer than a chosen one, of those no further, and a density.
fn formula(metric: Metric, rounds_differences: bool) -> PairFormula {
    use PairStep::{Call, Distance, Item, Query, Rounded};
    let steps = vec![
        Distance,
        Query(0),
        Call(Function::Less, [0, 1]),
        Call(Function::Less, [1, 0]),
        Item(0),
        Call(Function::Multiply, [0, 4]),
        Rounded(5),
        Call(Function::Exp, [6; 2]),
    ];
    PairFormula { metric, rounds_differences, steps, sums: vec![2, 3, 7] }
}

fn check<T: Element>(
    table: &mut Table<'_>,
    formula: &PairFormula,
    sizes @ [n, m, width]: [usize; 3],
) {
    let mut random = Random(7);
    let (items, queries) = (random.values::<T>(n * width), random.values::<T>(m * width));
    let distance = |item: usize, query: usize| {
        let (a, b) = (&items[item * width..][..width], &queries[query * width..][..width]);
        match formula.rounds_differences {
            true => norm(&Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| a - b))),
            false => formula.metric.between(a, b).unwrap(),
        }
    };
    // Each limit is the distance of an item, so one wrong bit changes a count.
    let (limits, weights) =
        (Vec::from_iter((0..m).map(|it| distance(it % n, it))), random.values::<f64>(n));
    let of_query = |query: usize| {
        let sum = |term: &dyn Fn(usize) -> f64| (0..n).map(term).sum::<f64>();
        let nearer = sum(&|item| f64::from(distance(item, query) < limits[query]));
        let further = sum(&|item| f64::from(distance(item, query) > limits[query]));
        let density = sum(&|item| f64::from((distance(item, query) * weights[item]) as f32).exp());
        let rounding = (4.0 + (n as f64).sqrt()) * f64::EPSILON * density;
        [(nearer, 0.0), (further, 0.0), (density, rounding)]
            .map(|(value, tolerance)| Expected { value, tolerance })
    };
    let expected = Vec::from_iter((0..m).flat_map(of_query));
    let side = |values, rows, terms| {
        PairSide::new(Matrix::new(values, rows, width).unwrap(), &[terms], formula.metric)
    };
    let (items, queries) =
        (side(&items, n, &weights).unwrap(), side(&queries, m, &limits).unwrap());
    table.check(
        &PairSums::new(formula, &items, &queries).unwrap(),
        &expected,
        (formula.metric, sizes),
    );
}

pub fn check_pair_sums(table: &mut Table<'_>) {
    check::<f32>(table, &formula(Metric::L2, true), [4300, 5, 3]);
    check::<f32>(table, &formula(Metric::InnerProduct, false), [67, 131, 19]);
    if !table.is_cramped {
        check::<f32>(table, &formula(Metric::L2, false), [1, 140, 300]);
        check::<f64>(table, &formula(Metric::L1, false), [30, 9, 8]);
        check::<f64>(table, &formula(Metric::Cosine, false), [600, 40, 21]);
    }
}

#[test]
fn vectors_whose_distances_need_care_are_refused() {
    for (values, metric) in
        [([1e200, 0.0], Metric::L2), ([f64::NAN, 0.0], Metric::L1), ([0.0; 2], Metric::Cosine)]
    {
        assert!(PairSide::new(Matrix::new(&values, 1, 2).unwrap(), &[], metric).is_err());
    }
}
