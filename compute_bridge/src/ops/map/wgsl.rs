//! Writes the hooks of `each.wgsl`, `rows.wgsl` and `solve.wgsl`: a function for each term of a formula.

use std::fmt::Write;

use super::{Formula, Map, Source, Term, TermKind};
use crate::backend::Shader;
use crate::tensor::{Dtype, Element, FUNCTIONS_WGSL, Metric, RANDOM_WGSL, RowFunction};

const EACH_WGSL: &str = include_str!("each.wgsl");
const ROWS_WGSL: &str = include_str!("rows.wgsl");
const SOLVE_WGSL: &str = include_str!("solve.wgsl");
const RANGE_WGSL: &str = include_str!("range.wgsl");
const NO_RANGE_WGSL: &str = include_str!("no_range.wgsl");
pub(super) const SHADERS: &[&str] =
    &[EACH_WGSL, ROWS_WGSL, SOLVE_WGSL, RANGE_WGSL, NO_RANGE_WGSL, FUNCTIONS_WGSL, RANDOM_WGSL];

pub(super) const THREADS: usize = 256;
/// The threads that share a row. They split its sums as the CPU's lanes do, and so round alike.
pub(super) const LANES: usize = 8;

impl<T: Element> Map<'_, T> {
    pub(super) fn shader(&self) -> Shader {
        if let Formula::Solve([a, b]) = self.formula {
            let (side, hooked) =
                (a.width.isqrt(), self.with_hooks(&[FUNCTIONS_WGSL, RANDOM_WGSL, SOLVE_WGSL], 1));
            return hooked
                .number("THREADS", self.threads_per_row())
                .number("SIDE", side)
                .number("COLUMNS", b.width / side)
                .code(&format!("const HEAVY_CANCELLATION = {:e};\n", algebra::HEAVY_CANCELLATION));
        }
        let (files, reduction): (&[&str], _) = match self.formula {
            Formula::Each(_) => (&[FUNCTIONS_WGSL, RANDOM_WGSL, EACH_WGSL], None),
            _ if T::DTYPE == Dtype::F64 => {
                (&[FUNCTIONS_WGSL, RANDOM_WGSL, ROWS_WGSL, RANGE_WGSL], self.reduction())
            }
            _ => (&[FUNCTIONS_WGSL, RANDOM_WGSL, ROWS_WGSL, NO_RANGE_WGSL], self.reduction()),
        };
        self.with_hooks(files, 1)
            .alias("Result", self.result_dtype())
            .number("THREADS", THREADS)
            .number("LANES", LANES)
            .number("WIDTH", self.width())
            .code(&reduction.map_or(String::new(), |name| format!("const REDUCTION = {name};\n")))
    }

    pub(super) fn threads_per_row(&self) -> usize {
        match self.formula {
            Formula::Each(term) => term.width,
            // About eight cells for each, in whole subgroups.
            Formula::Solve([a, b]) => {
                ((a.width + b.width) / 8).next_multiple_of(32).clamp(32, THREADS / 2)
            }
            Formula::Row(..) | Formula::Distance(..) => LANES,
        }
    }

    /// `files`, with the functions `first` and `second`, and the bindings that they read from `first_binding` on.
    pub fn with_hooks(&self, files: &'static [&'static str], first_binding: usize) -> Shader {
        let mut shader = Shader::new(T::DTYPE, files);
        if self.needs_f64() {
            shader = shader.with_f64();
        }
        let mut hooks = Hooks { sources: &self.sources, code: String::new(), terms: 0 };
        hooks.declare_sources(first_binding);
        let roots =
            Vec::from_iter(self.formula.roots().iter().map(|root| hooks.function_for(root)));
        hooks.define("first", &format!("return first_operand({}(row, column));", roots[0]));
        hooks.define(
            "second",
            &format!("return second_operand({}(row, column));", roots[roots.len() - 1]),
        );
        shader
            .alias("Wide", if self.needs_f64() { Dtype::F64 } else { Dtype::F32 })
            .code(&hooks.code)
    }

    /// As `rows.wgsl` names it.
    fn reduction(&self) -> Option<&'static str> {
        use RowFunction::*;
        Some(match self.formula {
            Formula::Each(_) | Formula::Solve(_) => return None,
            Formula::Row(Norm | Normalize, _) => "NORM",
            Formula::Row(Sum, _) => "SUM",
            Formula::Row(Mean, _) => "MEAN",
            Formula::Row(Min, _) => "MIN",
            Formula::Row(Max | Softmax | LogSoftmax, _) => "MAX",
            Formula::Row(ArgMin, _) => "ARGMIN",
            Formula::Row(ArgMax, _) => "ARGMAX",
            Formula::Distance(Metric::L2, _) => "L2",
            Formula::Distance(Metric::L1, _) => "L1",
            Formula::Distance(Metric::Cosine, _) => "COSINE",
            Formula::Distance(Metric::InnerProduct, _) => "INNER_PRODUCT",
        })
    }
}

struct Hooks<'a> {
    sources: &'a [Source<'a>],
    code: String,
    terms: usize,
}

impl Hooks<'_> {
    fn declare_sources(&mut self, first_binding: usize) {
        let buffers = self.sources.iter().enumerate().flat_map(|(number, source)| {
            let index = source.index.map(|_| (format!("index_{number}"), Dtype::U32));
            [(format!("source_{number}"), source.matrix.float().into())].into_iter().chain(index)
        });
        for (binding, (name, dtype)) in (first_binding..).zip(buffers) {
            let _ = writeln!(
                self.code,
                "@group(0) @binding({binding}) var<storage, read> {name}: array<{dtype}>;"
            );
        }
    }

    fn define(&mut self, name: &str, body: &str) {
        let _ = writeln!(self.code, "fn {name}(row: u32, column: u32) -> Real {{ {body} }}");
    }

    /// Defines a function that gives one element of `term`, and returns its name.
    fn function_for(&mut self, term: &Term) -> String {
        let parts = Vec::from_iter(term.parts().iter().map(|part| self.function_for(part)));
        let body = match &term.kind {
            TermKind::Load(number) => {
                let row = match self.sources[*number] {
                    Source { index: Some(_), .. } => format!("index_{number}[row]"),
                    source => if source.is_aligned() { "row" } else { "0u" }.into(),
                };
                format!("return Real(source_{number}[{row} * {}u + column]);", term.width)
            }
            TermKind::Apply(function, operands) => {
                let bind = |(at, parameter): (usize, &&str)| {
                    let column = if operands[at].width == term.width { "column" } else { "0u" };
                    let place = ["first", "second"][at];
                    format!("let {parameter} = {place}_operand({}(row, {column})); ", parts[at])
                };
                let bound = function.parameters().iter().enumerate().map(bind);
                format!("{}return {};", String::from_iter(bound), function.wgsl().0)
            }
            TermKind::Slice(_, start) => format!("return {}(row, column + {start}u);", parts[0]),
            // A sum that starts from a zero which no compiler knows is never a negative zero.
            TermKind::Matmul(_, [_, k, n]) => format!(
                "var sum = Real(params.one - 1u); for (var k = 0u; k < {k}u; k++) {{ \
                 sum = fma({}(row, column / {n}u * {k}u + k), {}(row, k * {n}u + column % {n}u), sum); }} return sum;",
                parts[0], parts[1],
            ),
            TermKind::Transpose(_, height) => format!(
                "return {}(row, column % {height}u * {}u + column / {height}u);",
                parts[0],
                term.width / height,
            ),
            TermKind::Concat(halves) => format!(
                "if column < {seam}u {{ return {}(row, column); }} return {}(row, column - {seam}u);",
                parts[0],
                parts[1],
                seam = halves[0].width,
            ),
        };
        self.terms += 1;
        let name = format!("term_{}", self.terms);
        self.define(&name, &body);
        name
    }
}
