//! Recognises a ranking by distance, and rebuilds it over a search.

use std::sync::Arc;

use compute_bridge::Order;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection,
    Sort,
};

use super::ranking::Ranking;
use super::{NearestNeighbours, Side};
use crate::exprs::as_call;
use crate::exprs::build::extension;
use crate::functions::Distance;
use crate::planner::lowering::Recognition;
use crate::planner::lowering::flat::{Flat, below_steps};
use crate::planner::lowering::inspect::{is_exact_key, is_over, varies_between_calls};
use crate::sources::StoredTable;

const DISTANCE_COLUMN: &str = "distance that was searched";

/// The inputs that the two vectors come from.
struct Pairing<'a> {
    items: Flat<'a>,
    /// `None` where the query is a constant.
    queries: Option<Flat<'a>>,
    /// Of an item and of a query.
    vectors: [&'a Expr; 2],
    /// What must differ between an item and a query.
    keys: Option<[Expr; 2]>,
}

/// `plan` is the top of the projections and filters over a ranking.
pub(crate) fn recognise(plan: &LogicalPlan) -> Result<Recognition<LogicalPlan>> {
    let Some(mut ranking) = Ranking::of(below_steps(plan)) else {
        return Ok(Recognition::Unrelated);
    };
    let below = Flat::of(ranking.input)?;
    for key in ranking.keys() {
        *key = below.inline(key.clone())?;
    }
    let first = ranking.order[0].clone();
    if !first.expr.exists(|part| Ok(as_call::<Distance>(part).is_some()))? {
        return Ok(Recognition::Unrelated);
    }
    let above = Flat::of(plan)?;
    // A filter further up may yet bound a window.
    let is_open = ranking.own_column().is_some() && above.filters.is_empty();
    if is_open || !std::ptr::eq(above.base, below_steps(plan)) {
        return Ok(Recognition::Unrelated);
    }

    let (call, is_negated) = match &first.expr {
        Expr::Negative(call) => (&**call, true),
        call => (call, false),
    };
    let Some((function, [a, b])) = as_call::<Distance>(call) else {
        return Ok(Recognition::NearMiss(
            "the first ORDER BY key is computed from a distance; order by the distance itself",
        ));
    };
    call.get_type(below.base.schema())?;
    let analysed =
        ranking.count(&above.filters).and_then(|k| Ok((k, pairing(&ranking, &below, [a, b])?)));
    let (k, Pairing { items, queries, vectors, keys }) = match analysed {
        Ok(analysed) => analysed,
        Err(reason) => return Ok(Recognition::NearMiss(reason)),
    };

    // From here on, expressions name the base's columns, the distance and the row number.
    let with_distance = |expr: Expr| {
        let substitute = |part: Expr| {
            Ok(if part == *call {
                Transformed::yes(distance_column())
            } else {
                Transformed::no(part)
            })
        };
        expr.transform_down(substitute).data()
    };
    let lift = |exprs: Vec<Expr>| {
        exprs.into_iter().map(|expr| with_distance(below.inline(expr)?)).collect::<Result<Vec<_>>>()
    };
    let (outputs, filters) = (lift(above.columns)?, lift(ranking.not_implied(above.filters, k))?);
    let is_of_items = |expr: &Expr| expr.any_column_refs() && items.has_columns_of(expr);
    let ties = ranking.order[1..]
        .iter()
        .filter(|key| is_of_items(&key.expr))
        .map(|key| Ok(key.with_expr(items.inline(key.expr.clone())?)));
    let ties = ties.collect::<Result<_>>()?;
    let mut read: Vec<Column> =
        outputs.iter().chain(&filters).flat_map(Expr::column_refs).cloned().collect();
    for key in ranking.keys() {
        *key = with_distance(key.clone())?;
        read.extend(key.column_refs().into_iter().cloned());
    }

    let columns = below.base.schema().columns().into_iter().filter(|column| read.contains(column));
    let (of_items, of_queries): (Vec<_>, Vec<_>) = columns.map(Expr::Column).partition(is_of_items);
    let mut fields = Vec::new();
    for column in of_items.iter().chain(&of_queries).filter_map(Expr::try_as_col) {
        let (qualifier, field) = below.base.schema().qualified_field_from_column(column)?;
        fields.push((qualifier.cloned(), field.clone()));
    }
    fields.push((None, Arc::new(Field::new(DISTANCE_COLUMN, DataType::Float64, true))));
    let row_number = ranking.own_column();
    fields.extend(
        row_number
            .iter()
            .map(|column| (None, Arc::new(Field::new(&column.name, DataType::UInt64, false)))),
    );
    let [item_key, query_key] = keys.map_or([None, None], |keys| keys.map(Some));
    let one_row = LogicalPlanBuilder::empty(true).build()?;
    let search = NearestNeighbours {
        items: side(&items, vectors[0], item_key, of_items)?,
        queries: side(&queries.unwrap_or(Flat::bare(&one_row)), vectors[1], query_key, of_queries)?,
        function: function.clone(),
        order: Order {
            descending: first.asc == is_negated,
            nulls_first: first.nulls_first,
            nan_is_least: is_negated,
        },
        k,
        ties,
        partition: ranking.partition,
        ranking: ranking.order.clone(),
        schema: Arc::new(DFSchema::new_with_metadata(fields, Default::default())?),
    };

    let mut rebuilt = extension(search);
    if row_number.is_none() {
        rebuilt = LogicalPlan::Sort(Sort {
            expr: ranking.order,
            input: Arc::new(rebuilt),
            fetch: Some(k),
        });
    }
    for filter in filters {
        rebuilt = LogicalPlan::Filter(Filter::try_new(filter, Arc::new(rebuilt))?);
    }
    let named = outputs
        .into_iter()
        .zip(plan.schema().columns())
        .map(|(expr, column)| expr.alias_qualified(column.relation, column.name));
    let projection =
        Projection::try_new_with_schema(named.collect(), Arc::new(rebuilt), plan.schema().clone())?;
    Ok(Recognition::Match(LogicalPlan::Projection(projection)))
}

fn distance_column() -> Expr {
    Expr::Column(Column::new_unqualified(DISTANCE_COLUMN))
}

fn side(flat: &Flat<'_>, vector: &Expr, key: Option<Expr>, outputs: Vec<Expr>) -> Result<Side> {
    let key = key.map(|key| flat.inline(key)).transpose()?;
    Ok(Side {
        input: flat.base.clone(),
        filters: flat.filters.iter().cloned().chain(key.clone().map(Expr::is_not_null)).collect(),
        vector: flat.inline(vector.clone())?,
        key,
        outputs: outputs.into_iter().map(|output| flat.inline(output)).collect::<Result<_>>()?,
    })
}

fn pairing<'a>(
    ranking: &Ranking<'_>,
    below: &Flat<'a>,
    [a, b]: [&'a Expr; 2],
) -> Result<Pairing<'a>, &'static str> {
    let flat = |plan| Flat::of(plan).map_err(|_| "an input could not be analysed");
    let later_keys = || ranking.order[1..].iter().map(|key| &key.expr);
    if [a, b].into_iter().chain(later_keys()).chain(&ranking.partition).any(varies_between_calls) {
        return Err("an expression is volatile");
    }
    if !a.any_column_refs() || !b.any_column_refs() {
        let vectors = if a.any_column_refs() { [a, b] } else { [b, a] };
        let items = Flat { filters: below.filters.clone(), ..Flat::bare(below.base) };
        let is_partitioned = ranking.partition.iter().any(Expr::any_column_refs);
        return (!is_partitioned)
            .then_some(Pairing { items, queries: None, vectors, keys: None })
            .ok_or("PARTITION BY names a column of the items, not of the queries");
    }

    let LogicalPlan::Join(join) = below.base else { return Err("both vectors come from one row") };
    if join.join_type != JoinType::Inner || !join.on.is_empty() {
        return Err(
            "a join on keys, an outer join or an IN lies over the pairs; apply it to the items or the queries in a subquery",
        );
    }
    let (left, right) = (&*join.left, &*join.right);
    // Any way round is right, but the larger input is the better one to keep on the device.
    let mut ways = [
        (left, right, [a, b]),
        (left, right, [b, a]),
        (right, left, [a, b]),
        (right, left, [b, a]),
    ];
    let breaks_ties = |items| later_keys().any(|key| is_over(key, items));
    ways.sort_by_key(|&(items, ..)| std::cmp::Reverse((likely_rows(items), breaks_ties(items))));
    let suits = |&(items, queries, [item, query]): &(_, _, [&Expr; 2])| {
        is_over(item, items)
            && is_over(query, queries)
            && ranking.partition.iter().all(|key| is_over(key, queries))
    };
    let (items, queries, vectors) = ways
        .into_iter()
        .find(suits)
        .ok_or("the vectors are not from opposite sides of the join, or PARTITION BY names both")?;
    if !later_keys().all(|key| is_over(key, items) || is_over(key, queries)) {
        return Err("a tie-break depends on both the query and the item");
    }

    let conditions: Vec<_> =
        join.filter.iter().chain(&below.filters).flat_map(split_conjunction).collect();
    let keys = match conditions[..] {
        [] => None,
        [Expr::BinaryExpr(BinaryExpr { left, op: Operator::NotEq, right })]
            if is_exact_key(left, &join.schema) && !varies_between_calls(conditions[0]) =>
        {
            let fits = |[item, query]: &[&Expr; 2]| is_over(item, items) && is_over(query, queries);
            Some(
                [[&**left, &**right], [right, left]]
                    .into_iter()
                    .find(fits)
                    .ok_or(ONLY_INEQUALITY)?
                    .map(Expr::clone),
            )
        }
        _ => return Err(ONLY_INEQUALITY),
    };
    Ok(Pairing { items: flat(items)?, queries: Some(flat(queries)?), vectors, keys })
}

const ONLY_INEQUALITY: &str =
    "a condition on both the query and the item is not one <> between their keys";

/// An input of unknown size is taken to be large.
fn likely_rows(plan: &LogicalPlan) -> usize {
    let stored = match below_steps(plan) {
        LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan).map(|table| table.rows),
        _ => None,
    };
    let divisor = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) | Expr::InList(_) => 1000,
        _ => 2,
    };
    let filters = Flat::of(plan).map(|flat| flat.filters).unwrap_or_default();
    let rows = stored.or(plan.max_rows()).unwrap_or(1 << 30);
    filters
        .iter()
        .flat_map(split_conjunction)
        .fold(rows, |rows, condition| rows / divisor(condition))
}
