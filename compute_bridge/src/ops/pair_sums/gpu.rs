//! A workgroup takes some queries through a slice of the items. The slices are then added in order.

use std::fmt::Write;

use super::{PairStep, PairSums};
use crate::backend::{Dispatch, Job, Limits, MOST_TURNS, Region, Shader};
use crate::ops::gemm::sum_of_slices;
use crate::tensor::{
    Dtype, Element, FUNCTIONS_WGSL, Function, LANES, Metric, OnGpu, Result, steps,
};

const PAIRS_WGSL: &str = include_str!("pairs.wgsl");
pub(super) const SHADERS: &[&str] = &[PAIRS_WGSL];

const THREADS: usize = 128;
/// Several for each multiprocessor of a large card.
const BUSY_WORKGROUPS: usize = 2048;
const QUAD_BYTES: usize = 4 * size_of::<f64>();
const STAGE_BYTES: usize = 8 << 10;

fn most_values(limits: &Limits) -> usize {
    limits.buffer_bytes(8) / size_of::<f64>()
}

/// The items that are uploaded together.
pub(super) fn block_rows<T: Element>(op: &PairSums<'_, T>, limits: &Limits) -> usize {
    let row_bytes =
        (op.width() * size_of::<T>()).max((op.items.term_count() + 1) * size_of::<f64>());
    most_values(limits) * size_of::<f64>() / row_bytes
}

/// The fours of items in workgroup memory at a time.
fn staged_quads(width: usize) -> usize {
    (STAGE_BYTES / (width * QUAD_BYTES)).clamp(1, 16)
}

/// The turns of a thread's loops for each four items.
fn turns_per_quad<T: Element>(op: &PairSums<'_, T>) -> usize {
    2 * op.width() + 4 * LANES + 8 * op.formula.sums.len()
}

pub(super) fn obstacle<T: Element>(op: &PairSums<'_, T>, limits: &Limits) -> Option<&'static str> {
    let is_rough = |it: Function| it.wgsl().1 == OnGpu::Approximate && it != Function::Exp;
    let per_query = op.width().max(op.formula.sums.len()).max(op.queries.term_count() + 1);
    if !limits.divides_exactly {
        Some("the GPU does not divide exactly")
    } else if op.functions().any(is_rough) {
        Some("the GPU has no ln or power for f64")
    } else if op.queries.rows() * per_query > most_values(limits) || block_rows(op, limits) == 0 {
        Some("the queries do not fit the GPU's buffers")
    } else if op.width() * QUAD_BYTES > limits.workgroup_memory_bytes {
        Some("the GPU has too little workgroup memory")
    } else {
        None
    }
}

fn shader<T: Element>(op: &PairSums<'_, T>) -> Shader {
    let formula = op.formula;
    let mut body = String::new();
    let mut calls = String::new();
    for (at, step) in formula.steps.iter().enumerate() {
        let value = match *step {
            PairStep::Distance => "distance".into(),
            PairStep::Item(term) => format!("item_term(item, {term}u)"),
            PairStep::Query(term) => format!("query_term(query, {term}u)"),
            PairStep::Rounded(x) => format!("Real(f32(step_{x})) * Real(params.one)"),
            PairStep::Call(function, operands) => {
                let parameters = function.parameters().iter().map(|it| format!("{it}: Real"));
                let (parameters, code) = (Vec::from_iter(parameters).join(", "), function.wgsl().0);
                let _ = writeln!(calls, "fn call_{at}({parameters}) -> Real {{ return {code}; }}");
                let places =
                    ["first", "second"].iter().zip(operands).take(function.parameters().len());
                let arguments = places.map(|(place, it)| format!("{place}_operand(step_{it})"));
                format!("call_{at}({})", Vec::from_iter(arguments).join(", "))
            }
        };
        let _ = writeln!(body, "    let step_{at} = {value};");
    }
    for (at, step) in formula.sums.iter().enumerate() {
        let _ = writeln!(body, "    sums[{at}] += first_operand(step_{step});");
    }
    let metric = match formula.metric {
        Metric::L2 if formula.rounds_differences => "NORM_OF_DIFFERENCE",
        Metric::L2 => "L2",
        Metric::L1 => "L1",
        Metric::Cosine => "COSINE",
        Metric::InnerProduct => "INNER_PRODUCT",
    };
    Shader::new(Dtype::F64, &[FUNCTIONS_WGSL, PAIRS_WGSL])
        .alias("Wide", Dtype::F64)
        .alias("Stored", T::DTYPE)
        .flag("HAS_EXACT_PRODUCTS", T::DTYPE == Dtype::F32)
        .number("THREADS", THREADS)
        .number("LANES", LANES)
        .number("WIDTH", op.width())
        .number("QUADS", staged_quads(op.width()))
        .number("SUMS", formula.sums.len())
        .number("ITEM_TERMS", op.items.term_count())
        .number("QUERY_TERMS", op.queries.term_count())
        .code(&format!("const METRIC = {metric};\n{calls}"))
        .code(&format!("fn add_pair(query: u32, item: u32, distance: Real) {{\n{body}}}\n"))
}

pub(super) fn add_up<T: Element>(
    op: &PairSums<'_, T>,
    job: &mut Job<'_>,
    out: &mut [f64],
) -> Result<()> {
    let (limits, queries, width) = (job.limits(), op.queries.rows(), op.width());
    let mut by_columns = vec![0.0; queries * width];
    for block in steps(queries, THREADS) {
        let rows = Vec::from_iter(block.clone().map(|query| op.queries.vectors.row(query)));
        for (column, slots) in by_columns.chunks_mut(queries).enumerate() {
            slots[block.clone()]
                .iter_mut()
                .zip(&rows)
                .for_each(|(slot, row)| *slot = row[column].widened());
        }
    }
    let by_columns = job.upload_all(&by_columns, None)?;
    let query_terms = job.upload_all(&op.queries.terms, None)?;

    let (teams, stage) = (queries.div_ceil(THREADS), 4 * staged_quads(width));
    let slices = BUSY_WORKGROUPS.div_ceil(teams).min(most_values(&limits) / out.len()).max(1);
    let longest = (4 * MOST_TURNS / turns_per_quad(op) / stage).max(1) * stage;
    let (partials, sums) =
        (job.scratch::<f64>(slices * out.len())?, job.scratch::<f64>(out.len())?);
    let shader = shader(op);
    for block in steps(op.items.rows(), block_rows(op, &limits)) {
        let terms = Region::rectangle(0..op.items.term_count() + 1, block.clone(), op.items.rows());
        let buffers = vec![
            partials.clone(),
            job.upload_block(&op.items.vectors, block.clone(), 0..width)?,
            job.upload(&op.items.terms, terms, None)?,
            by_columns.clone(),
            query_terms.clone(),
        ];
        let depth = block.len().div_ceil(slices).next_multiple_of(stage).min(longest);
        for band in steps(block.len(), slices * depth) {
            let (slices, is_first) = (band.len().div_ceil(depth), block.start + band.start == 0);
            let params = vec![1, queries, block.len(), band.start, depth];
            job.compute(vec![
                Dispatch::new(shader.clone(), teams * slices, params, buffers.clone())
                    .costing(teams * THREADS * band.len() * op.cost_per_pair() / 2),
                sum_of_slices(Dtype::F64, &partials, [slices, out.len()], (&sums, !is_first)),
            ])?;
        }
    }
    job.download(&sums, out, Region::span(0..out.len()))
}
