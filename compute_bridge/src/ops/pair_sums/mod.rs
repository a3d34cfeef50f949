//! For each query, sums over all items of formulas in their distance: densities, ranks and counts.
//!
//! No pair is stored. Each distance has the bits of [`Metric::between`], so a count is exact.

mod cpu;
mod gpu;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::op::{Kernel, Op, Work};
use super::registration::{Family, Registration};
use super::sample::{Sample, SampleData, SampleUser};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{
    Dtype, Element, Error, Function, Input, Matrix, Metric, OnGpu, Result, sum_of_terms,
};

/// With values of these sizes, no sum of a distance leaves the range of f64.
const MODERATE: std::ops::Range<f64> = 1e-60..1e60;
const ROWS_PER_TASK: usize = 1 << 10;

/// One step of a [`PairFormula`], in f64. The operands of a step are earlier steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PairStep {
    /// The distance of the pair.
    Distance,
    /// One of the item's terms.
    Item(usize),
    /// One of the query's terms. Constants are such terms, so that they are no part of a shader.
    Query(usize),
    /// A function of one argument has it twice. `Exp` may be off in its last two bits.
    Call(Function, [usize; 2]),
    /// The nearest f32.
    Rounded(usize),
}

/// What is added up over the pairs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PairFormula {
    /// How two vectors are compared.
    pub metric: Metric,
    /// Whether L2 rounds each difference to the vectors' type first, as `norm(a - b)` does.
    pub rounds_differences: bool,
    /// In the order in which they are computed.
    pub steps: Vec<PairStep>,
    /// The steps that are summed.
    pub sums: Vec<usize>,
}

/// The items or the queries.
#[derive(Debug)]
pub struct PairSide<'a, T> {
    vectors: Matrix<'a, T>,
    /// Column after column: each term of every row, and then its squared norm.
    terms: Vec<f64>,
}

impl<'a, T: Element> PairSide<'a, T> {
    /// Each of `terms` has a value for every row. It refuses vectors whose distances need
    /// rescaling, or for the cosine may not exist. Runs on the current rayon pool.
    pub fn new(vectors: Matrix<'a, T>, terms: &[&[f64]], metric: Metric) -> Result<Self> {
        let is_plain = vectors.count == 1 && !vectors.transposed && vectors.len() > 0;
        let square = |row: usize| {
            let values = vectors.row(row);
            let square = sum_of_terms(values, values, |x, _| x * x);
            let sizes = values.iter().map(|it| it.widened().abs());
            let is_moderate = match T::DTYPE {
                Dtype::F32 => square.is_finite(),
                _ => sizes.fold(true, |all, it| all & (it == 0.0 || MODERATE.contains(&it))),
            };
            if is_moderate && (square > 0.0 || metric != Metric::Cosine) {
                square
            } else {
                f64::NAN
            }
        };
        let squares =
            (is_plain && terms.iter().all(|term| term.len() == vectors.rows)).then(|| {
                let rows = (0..vectors.rows).into_par_iter().with_min_len(ROWS_PER_TASK);
                rows.map(square).collect::<Vec<_>>()
            });
        let squares = squares
            .filter(|all| !all.iter().any(|it| it.is_nan()))
            .ok_or_else(|| Error::Invalid("a vector is irregular".into()))?;
        Ok(Self { vectors, terms: [terms, &[&squares[..]]].concat().concat() })
    }

    fn rows(&self) -> usize {
        self.vectors.rows
    }

    fn term_count(&self) -> usize {
        self.terms.len() / self.rows() - 1
    }

    /// The term after the last is the squared norms.
    fn term(&self, number: usize) -> &[f64] {
        &self.terms[number * self.rows()..][..self.rows()]
    }
}

/// The result has a row for each query, with each of the formula's sums.
#[derive(Debug, Clone, Copy)]
pub struct PairSums<'a, T> {
    formula: &'a PairFormula,
    items: &'a PairSide<'a, T>,
    queries: &'a PairSide<'a, T>,
}

impl<'a, T: Element> PairSums<'a, T> {
    /// Checks that the formula reads only what there is.
    pub fn new(
        formula: &'a PairFormula,
        items: &'a PairSide<'a, T>,
        queries: &'a PairSide<'a, T>,
    ) -> Result<Self> {
        let is_sound = |(at, step): (usize, &PairStep)| match *step {
            PairStep::Distance => true,
            PairStep::Item(term) => term < items.term_count(),
            PairStep::Query(term) => term < queries.term_count(),
            PairStep::Call(_, [a, b]) => a.max(b) < at,
            PairStep::Rounded(operand) => operand < at,
        };
        let fits = items.vectors.columns == queries.vectors.columns
            && formula.steps.iter().enumerate().all(is_sound)
            && formula.sums.iter().max().is_some_and(|&last| last < formula.steps.len());
        match fits {
            true => Ok(Self { formula, items, queries }),
            false => Err(Error::Invalid("the formula does not fit the pairs".into())),
        }
    }

    fn width(&self) -> usize {
        self.items.vectors.columns
    }

    fn functions(&self) -> impl Iterator<Item = Function> {
        self.formula.steps.iter().filter_map(|step| match step {
            PairStep::Call(function, _) => Some(*function),
            _ => None,
        })
    }

    /// In additions.
    fn cost_per_pair(&self) -> usize {
        let cost = |it: Function| if it.wgsl().1 == OnGpu::Exact { 2 } else { 30 };
        2 * self.width() + self.functions().map(cost).sum::<usize>()
    }
}

impl<T: Element> Op for PairSums<'_, T> {
    type Output = f64;
    type Variant = ();

    const NAME: &'static str = "pair_sums";
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("pair_sums_rayon", "pair_sums_generated");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

    fn shape(&self) -> String {
        let PairFormula { metric, steps, .. } = self.formula;
        let (queries, items, steps) = (self.queries.rows(), self.items.rows(), steps.len());
        format!(
            "{queries} × [{items}, {}] of {} by {metric}, {steps} steps",
            self.width(),
            T::DTYPE
        )
    }

    fn output_len(&self) -> usize {
        self.queries.rows() * self.formula.sums.len()
    }

    fn work(&self) -> Work {
        let pairs = self.queries.rows() as f64 * self.items.rows() as f64;
        let bytes = (self.items.vectors.len() + self.queries.vectors.len()) * size_of::<T>();
        Work { family: "any", flops: pairs * self.cost_per_pair() as f64, bytes: bytes as f64 }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let sides = [self.items, self.queries].into_iter();
        sides.flat_map(|it| [Input::of(&it.vectors), Input::new(&it.terms, None)]).collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        gpu::obstacle(self, limits).map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        self.items.rows() <= gpu::block_rows(self, limits)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [f64]) {
        cpu::add_up(self, throttle, out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
        gpu::add_up(self, job, out)
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<PairSums<f32>>(
    &[Dtype::F64],
    &[Family { name: "any", sample: |values| Box::new(Points(values.isqrt() * 4)) }],
);

/// That many queries, and as many items.
struct Points(usize);

impl Sample for Points {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        const WIDTH: usize = 32;
        let (values, metric) = (data.values::<f32>(self.0 * WIDTH)?, Metric::L2);
        let vectors = Matrix::new(&values, self.0, WIDTH)?.owned_by(Some(&data.owner));
        let side = data.pool.install(|| PairSide::new(vectors, &[], metric))?;
        let steps = vec![PairStep::Distance, PairStep::Call(Function::Exp, [0; 2])];
        let formula = PairFormula { metric, rounds_differences: false, steps, sums: vec![1] };
        user(&PairSums::new(&formula, &side, &side)?)
    }
}
