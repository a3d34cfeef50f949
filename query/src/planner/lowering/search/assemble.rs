//! Makes the node from some pairs and what is wanted of them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinType, Result, TableReference};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDFImpl};

use super::conditions::{reads_distance, take_keys};
use super::ending::{Roles, first, sort_key};
use super::pairing::Pairing;
use super::pattern::with_distance;
use super::ranking::Ranking;
use super::score::Scorer;
use super::sides::{Input, likely_rows};
use super::{AllPairs, DISTANCE};
use crate::exprs::build::{Build, as_exprs, extension};
use crate::operators::search::{KeyTest, MatchKind, Numbering, PairEnding, Side};
use crate::planner::lowering::Recognition::{self, Match, NearMiss, Unrelated};
use crate::planner::lowering::flat::below_steps;
use crate::planner::lowering::inspect::{is_ordered, varies_between_calls};
use crate::planner::lowering::node::as_node;
use crate::planner::spool::With;
use crate::types::tensor::{Shape, TensorType};

/// The queries are held with their vectors. More than this from a join, on keys, are the edges of a graph.
const MOST_JOINED_QUERIES: usize = 1 << 16;

/// Its expressions are over the pair columns.
#[derive(Default)]
pub(super) struct Wanted {
    /// What is computed from the rows in the end.
    pub reads: Vec<Expr>,
    /// The expressions of a step between, and which rows it needs or why that is not known.
    pub step: Vec<Expr>,
    pub ranking: Option<Result<Ranking, &'static str>>,
    /// Whether the query said APPROX.
    pub is_approximate: bool,
    /// Whether the node is to rank those rows itself.
    pub is_numbered: bool,
    /// The column for the number, or for a join's mark.
    pub last: Option<Column>,
    /// A join that is not inner, and the side that it keeps.
    pub join: Option<(MatchKind, usize)>,
}

impl Wanted {
    pub fn ranking(&self) -> Option<Ranking> {
        self.ranking.clone()?.ok()
    }
}

type Fields = Vec<(Option<TableReference>, FieldRef)>;

/// The plan, and whether it has applied the ranking.
pub(super) fn assemble(
    mut pairs: Pairing,
    wanted: Wanted,
) -> Result<Recognition<(LogicalPlan, bool)>> {
    if pairs.conditions.iter().chain(&pairs.vectors).any(varies_between_calls) {
        return Ok(NearMiss("an expression is volatile"));
    }
    // What is computed from the result of another search is a map.
    let is_searched = |side: &LogicalPlan| {
        // The step above a search keeps its own norm, where a distance becomes a column.
        side.schema().has_column_with_unqualified_name(DISTANCE)
            || pairs.is_implied && as_node::<AllPairs>(below_steps(side)).is_some()
    };
    if pairs.sides.iter().any(is_searched) {
        return Ok(Unrelated);
    }
    // In ORDER BY, nothing has asked for the types of the vectors before.
    let types = [0, 1].map(|side| pairs.vectors[side].get_type(pairs.sides[side].schema()));
    let types = types.into_iter().collect::<Result<Vec<_>>>()?;
    let vector = |it| TensorType::of(it).filter(|it| matches!(it.shape, Shape::Vector(_)));
    let are_alike =
        vector(&types[0]).zip(vector(&types[1])).is_some_and(|(a, b)| a.dtype == b.dtype);
    if pairs.is_implied && !are_alike {
        return Ok(Unrelated);
    }
    pairs.function.return_type(&types)?;
    let conditions = pairs.conditions.iter().map(|it| with_distance(&pairs, it.clone()));
    pairs.conditions = conditions.collect::<Result<_>>()?;
    pairs.conditions.sort_by_key(reads_distance);

    let ranked = wanted.ranking.as_ref().map(|ranking| {
        let ranking = ranking.as_ref().map_err(|reason| *reason)?;
        Roles::for_ranking(&pairs, ranking).map(|roles| (ranking, roles))
    });
    let roles =
        ranked.and_then(Result::ok).map_or_else(|| Roles::by_size(&pairs, &[]), |(_, roles)| roles);
    if roles.items == 1 {
        pairs.sides.reverse();
        pairs.vectors.reverse();
    }
    let mut conditions = pairs.conditions.clone();
    let (key_test, keys) =
        take_keys(&mut conditions, pairs.sides.each_ref(), wanted.join.is_none());
    let mut sides = [0, 1].map(|side| new_side(&pairs.vectors[side], &keys[side], key_test));

    let all_columns = pair_columns(&pairs, [0, 1].map(|side| pairs.sides[side].columns()))?;
    let mut scorer = Scorer::new(&pairs, &all_columns);
    let ranked = ranked.map(|ranked| {
        let (ranking, roles) = ranked?;
        first(&pairs, ranking, roles.has_cells, &mut scorer, &mut sides)
            .map(|first| (ranking, first))
    });
    let cutoff = scorer.cutoff(&conditions);
    [sides[0].terms, sides[1].terms] = scorer.terms;
    let remark = ranked.as_ref().and_then(|ranked| ranked.as_ref().err().copied());
    let ranked = ranked.and_then(Result::ok);

    // The rest are maps over rows, or over the rows that a join gathers, and no search.
    let is_keyed = key_test.is_equality() && !keys[0].is_empty();
    let is_map = match (&ranked, &cutoff) {
        (Some(_), _) => false,
        (None, Some(_)) => pairs.is_single && !matches!(pairs.vectors[0], Expr::Column(_)),
        (None, None) => pairs.is_single || is_keyed || pairs.is_implied,
    };
    if is_map {
        return Ok(remark.map_or(Unrelated, NearMiss));
    }
    if ranked.is_none() && pairs.is_single && is_ordered(&pairs.sides[0]) {
        return Ok(NearMiss("the rows come in an order that a kernel would not keep"));
    }
    let is_joined = matches!(below_steps(&pairs.sides[1]), LogicalPlan::Join(it) if it.join_type == JoinType::Inner);
    if is_keyed && is_joined && likely_rows(&pairs.sides[1]) > MOST_JOINED_QUERIES {
        return Ok(NearMiss("the queries are the rows of a large join"));
    }

    let is_computed = |it: &Expr| it.any_column_refs() && it.try_as_col().is_none();
    let drops_rows = !pairs.is_single && !pairs.conditions.is_empty();
    let is_eager = pairs.is_eager || (drops_rows && pairs.vectors.iter().any(is_computed));
    let is_ranked = ranked.is_some();
    let (ending, last) = match (ranked, wanted.join) {
        (Some((ranking, mut first)), _) => {
            first.is_approximate = wanted.is_approximate;
            first.shows_distance |= wanted.reads.iter().any(reads_distance);
            let ascending = |key: Expr| sort_key(&key.sort(true, false));
            let lacking = ranking.required().map(|value| ascending(value.clone().is_null()));
            first.numbering = wanted.is_numbered.then(|| Numbering {
                partition: ranking.partition.iter().cloned().map(ascending).collect(),
                ranking: lacking.chain(ranking.order.iter().map(sort_key)).collect(),
                counting: ranking.counting,
            });
            (PairEnding::First(Box::new(first)), wanted.last.zip(Some(DataType::UInt64)))
        }
        (None, Some((kind, side))) => (
            PairEnding::Matches { of_items: side == roles.items, kind },
            wanted.last.zip(Some(DataType::Boolean)),
        ),
        (None, None) => (PairEnding::All, None),
    };

    let emitted: HashSet<_> =
        wanted.reads.iter().chain(&wanted.step).flat_map(Expr::column_refs).collect();
    let lookups = pairs.lookups.iter().flat_map(|(it, ..)| it.keys.iter().chain(&it.filter));
    let tested: HashSet<_> = conditions.iter().chain(lookups).flat_map(Expr::column_refs).collect();
    let outputs = pairs.sides.each_ref().map(|side| {
        Vec::from_iter(
            side.columns().into_iter().filter(|it| emitted.contains(it) || tested.contains(it)),
        )
    });
    [sides[0].outputs, sides[1].outputs] = outputs.each_ref().map(as_exprs);
    let columns = pair_columns(&pairs, outputs)?;
    let is_emitted = |at: &usize| emitted.contains(&Column::from(columns.qualified_field(*at)));
    let emitted = Vec::from_iter((0..columns.fields().len()).filter(is_emitted));
    let mut fields = Fields::from_iter(emitted.iter().map(|&at| {
        let (table, field) = columns.qualified_field(at);
        let is_nullable = field.is_nullable() || matches!(wanted.join, Some((MatchKind::Outer, _)));
        (table.cloned(), Arc::new(Field::clone(field).with_nullable(is_nullable)))
    }));
    fields.extend(
        last.map(|(it, data_type)| (it.relation, Arc::new(Field::new(it.name, data_type, false)))),
    );

    let [items, queries] = sides;
    let items = Input::new(&pairs.sides[0], items)?.leaving_vectors_stored()?;
    let queries = Input::new(&pairs.sides[1], queries)?;
    let (mut inputs, mut lookups) = (vec![items.plan, queries.plan], Vec::new());
    for (mut lookup, input, _) in pairs.lookups {
        let first = input.columns().first().map(|it| columns.index_of_column(it)).transpose()?;
        lookup.first_column = first.unwrap_or(usize::MAX);
        lookups.push(lookup);
        inputs.push(input);
    }
    let (positions, stored) = items.stored.unzip();
    inputs.extend(stored);
    let node = extension(AllPairs {
        inputs,
        sides: [items.side, queries.side],
        visible: [items.visible, queries.visible],
        positions,
        function: pairs.function,
        key_test,
        lookups,
        conditions,
        cutoff,
        ending,
        remark,
        is_eager,
        pair_columns: columns,
        emitted,
        schema: schema_of(fields)?,
    });
    let plan = pairs.spools.into_iter().fold(node, |body, with| extension(With { body, ..with }));
    Ok(Match((plan, is_ranked)))
}

fn new_side(vector: &Expr, keys: &[Expr], test: KeyTest) -> Side<Expr> {
    let known = keys.iter().filter(|_| !test.is_equality()).cloned().map(Expr::is_not_null);
    Side {
        filters: known.collect(),
        vector: vector.clone(),
        keys: keys.to_vec(),
        terms: Vec::new(),
        partition: Vec::new(),
        ties: Vec::new(),
        required: Vec::new(),
        outputs: Vec::new(),
    }
}

/// With the `outputs` of each side.
pub(super) fn pair_columns(pairs: &Pairing, outputs: [Vec<Column>; 2]) -> Result<DFSchemaRef> {
    let mut fields = Fields::new();
    let add = |fields: &mut Fields, plan: &LogicalPlan, columns: &[Column]| {
        columns.iter().try_for_each(|column| {
            let (table, field) = plan.schema().qualified_field_from_column(column)?;
            fields.push((table.cloned(), field.clone()));
            Result::<_>::Ok(())
        })
    };
    pairs
        .sides
        .iter()
        .zip(&outputs)
        .try_for_each(|(side, columns)| add(&mut fields, side, columns))?;
    fields.push((None, Arc::new(Field::new(DISTANCE, DataType::Float64, true))));
    let marks =
        pairs.lookups.iter().map(|(.., mark)| Field::new(&mark.name, DataType::Boolean, false));
    fields.extend(marks.map(|mark| (None, Arc::new(mark))));
    pairs.lookups.iter().try_for_each(|(_, input, _)| add(&mut fields, input, &input.columns()))?;
    schema_of(fields)
}

fn schema_of(fields: Fields) -> Result<DFSchemaRef> {
    DFSchema::new_with_metadata(fields, Default::default()).map(Arc::new)
}
