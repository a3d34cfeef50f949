//! Which columns of a relation are an edge's source, its target and its weight.

use datafusion::arrow::datatypes::Fields;

use crate::functions::table_functions::Function;

const END_NAMES: [[&str; 2]; 2] = [["src", "dst"], ["source", "target"]];

/// The positions of those that `function` reads. `may_be_weighted` is for the argument `weighted`,
/// which has no value until the function runs.
pub(super) fn columns(function: Function, fields: &Fields, may_be_weighted: bool) -> Vec<usize> {
    let called = |name: &str| fields.iter().position(|it| it.name().eq_ignore_ascii_case(name));
    let weight = called("weight");
    // pandas saves its index first, without a heading.
    let is_named = |at: usize| *fields[at].name() != format!("column_{}", at + 1);
    let has_index = fields.len() > 2 && !is_named(0) && is_named(1) && is_named(2);
    let others = (usize::from(has_index)..fields.len()).filter(|&at| Some(at) != weight);
    let first_two: Vec<_> = others.take(2).collect();

    let pairs = END_NAMES.iter().filter_map(|[from, to]| Some(vec![called(from)?, called(to)?]));
    let named: Vec<_> = pairs.collect();
    let come_first = |ends: &Vec<usize>| ends.iter().all(|&end| end < 2);
    let moved = named.first().filter(|_| !named.iter().any(come_first));
    let mut columns = moved.unwrap_or(&first_two).clone();

    let is_number = |at: &usize| fields[*at].data_type().is_numeric();
    let next = columns.iter().max().map(|last| last + 1).filter(|&next| next < fields.len());
    let weight = match function {
        _ if function.ignores_weights() => None,
        _ if may_be_weighted => weight.or(next).filter(is_number),
        _ if function.takes_weighted() => weight,
        _ => weight.or(next.filter(|next| moved.is_none() || is_number(next))),
    };
    columns.extend(weight.filter(|_| first_two.len() == 2));
    columns
}
