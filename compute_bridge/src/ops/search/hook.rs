//! Generates `bound_score`, the hook through which the search shaders bound a [`Score`].

use super::score::{Score, unit_of};
use crate::backend::Limits;
use crate::tensor::{Dtype, FUNCTIONS_WGSL, Function, OnGpu};

pub(super) const CORNERS_WGSL: &str = include_str!("corners.wgsl");

/// Whether the GPU can bound `score`. If not, it screens by the distance, and the host by the score.
pub(super) fn suits(score: &Score, dtype: Dtype, limits: &Limits) -> bool {
    let needs_f32 = |part: &Score| matches!(part, Score::Call(function, _) if function.wgsl().1 == OnGpu::Approximate);
    limits.keeps_nan && (dtype == Dtype::F32 || !score.any(&needs_f32))
}

/// The hook for a search by the distance alone, which never calls it.
pub(super) fn idle() -> String {
    wrapped("distance")
}

/// The hook, and all that it calls.
pub(super) fn generate(score: &Score) -> String {
    let is_used = |&&function: &&Function| {
        score.any(&|part| matches!(part, Score::Call(own, _) if *own == function))
    };
    let functions: String = Function::ALL.iter().filter(is_used).map(|&it| corners(it)).collect();
    format!("alias Wide = Real;\n{FUNCTIONS_WGSL}{functions}{}", wrapped(&expression(score)))
}

fn wrapped(bounds: &str) -> String {
    format!(
        "fn bound_score(query: u32, place: u32, distance: Interval) -> Interval {{\n    return {bounds};\n}}\n"
    )
}

fn expression(score: &Score) -> String {
    match score {
        Score::Distance => "distance".into(),
        Score::Item(term) => format!("item_term(place, {term}u)"),
        Score::Query(term) => format!("query_term(query, {term}u)"),
        Score::Rounded(value, places) => {
            let unit = unit_of(*places).clamp(1e-30, 1e38);
            format!("widen({} + Interval(-{unit:e}, {unit:e}), CLOSE)", expression(value))
        }
        Score::Call(function, arguments) => {
            let second = arguments.get(1).map_or("Interval()".into(), expression);
            format!("bound_{function:?}({}, {second})", expression(&arguments[0]))
        }
    }
}

fn corners(function: Function) -> String {
    let (value, accuracy) = function.wgsl();
    let names = function.parameters();
    let parameters = format!("{}: Real, {}: Real", names[0], names.get(1).unwrap_or(&"ignored"));
    CORNERS_WGSL
        .replace("NAME", &format!("{function:?}"))
        .replace("PARAMETERS", &parameters)
        .replace("VALUE", value)
        .replace("IS_POWER", &(function == Function::Power).to_string())
        .replace("MARGIN", if accuracy == OnGpu::Approximate { "ROUGH" } else { "CLOSE" })
}
