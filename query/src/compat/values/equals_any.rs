//! DataFusion's `x = ANY(list)` overlooks NULL items, refuses a list of another type than `x`, and
//! compares each row with each item. Here a constant list is a hash table.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/sql/src/expr/mod.rs>, `plan_any_op`

use std::mem::replace;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DynComparator, ListArray, make_comparator,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{HashMap, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::expressions::{InListExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::nan_and_zero::{canonical_array, holds_forms};
use crate::exprs::syntax;
use crate::runtime::Execution;
use crate::types::{check_room, sql_name};

pub(super) const NAME: &str = "equals_any";
/// DataFusion skips row groups and zones by an IN of up to this many items.
const LONGEST_IN_LIST: usize = 20;
const TABLE_BYTES_PER_ITEM: usize = 48;

pub(super) fn install(context: &SessionContext) {
    context.register_udf(function());
}

fn function() -> ScalarUDF {
    EqualsAny(Signature::user_defined(Volatility::Immutable)).into()
}

/// `value = ANY(list)`
pub(super) fn equals_any(value: Expr, list: Expr) -> Expr {
    function().call(vec![value, list])
}

/// Spells ANY over a list by ALL, which DataFusion gets right, and `<> ALL` as IN or as our function.
pub(crate) fn spell_any(expr: &mut ast::Expr) {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let opposites = [(Eq, NotEq), (NotEq, Eq), (Lt, GtEq), (GtEq, Lt), (Gt, LtEq), (LtEq, Gt)];
    let (left, right, compare_op, is_any) = match expr {
        ast::Expr::AllOp { left, compare_op: NotEq, right } => (left, right, NotEq, false),
        ast::Expr::AnyOp { left, compare_op, right, .. } => {
            let Some((_, opposite)) = opposites.into_iter().find(|(it, _)| it == compare_op) else {
                return;
            };
            (left, right, opposite, true)
        }
        _ => return,
    };
    if matches!(**right, ast::Expr::Subquery(_)) {
        return;
    }
    let [left, right] = [left, right].map(|it| Box::new(replace(&mut **it, syntax::null())));
    let not = |expr| ast::Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) };
    *expr = match (*right, compare_op) {
        (ast::Expr::Array(items), NotEq) if !items.elem.is_empty() => {
            ast::Expr::InList { expr: left, list: items.elem, negated: !is_any }
        }
        (list, NotEq) if is_any => syntax::call(NAME.into(), [*left, list]),
        (list, NotEq) => not(syntax::call(NAME.into(), [*left, list])),
        (list, compare_op) => not(ast::Expr::AllOp { left, compare_op, right: Box::new(list) }),
    };
}

/// `filter` with IN for each `= ANY` of a short constant list, so that zones can be skipped by it.
pub(crate) fn with_short_lists_spelled_out(
    filter: Arc<dyn PhysicalExpr>,
    schema: &Schema,
) -> Result<Arc<dyn PhysicalExpr>> {
    let spell = |part: Arc<dyn PhysicalExpr>| {
        if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>()
            && let (NAME, [value, list]) = (call.name(), call.args())
            && let Some(items) = list.downcast_ref::<Literal>().and_then(|it| few_items(it.value()))
        {
            let among = InListExpr::try_new_from_array(value.clone(), items, false, schema)?;
            return Ok(Transformed::yes(Arc::new(among) as _));
        }
        Ok(Transformed::no(part))
    };
    filter.transform_up(spell).data()
}

fn few_items(list: &ScalarValue) -> Option<ArrayRef> {
    let ScalarValue::List(list) = list else { return None };
    let is_plain = |it: &DataType| !it.is_nested() && !it.is_null() && !holds_forms(it);
    let items = list.iter().next()??;
    ((1..=LONGEST_IN_LIST).contains(&items.len()) && is_plain(items.data_type())).then_some(items)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct EqualsAny(Signature);

impl ScalarUDFImpl for EqualsAny {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::{FixedSizeList, LargeList, List, Null};
        let (value, item) = match types {
            [value, List(item) | LargeList(item) | FixedSizeList(item, _)] => {
                (value, item.data_type())
            }
            [value, Null] => (value, value),
            _ => return plan_err!("ANY and ALL take a list or a subquery"),
        };
        let common = comparison_coercion(value, item).ok_or_else(|| {
            let (value, item) = (sql_name(value), sql_name(item));
            plan_datafusion_err!("{value} cannot be compared with the {item} items of a list")
        })?;
        Ok(vec![common.clone(), DataType::new_list(common, true)])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let Some(items) = arguments[1].as_literal().and_then(few_items) else {
            return Ok(ExprSimplifyResult::Original(arguments));
        };
        let items = (0..items.len()).map(|at| ScalarValue::try_from_array(&items, at).map(lit));
        let among = arguments[0].clone().in_list(items.collect::<Result<_>>()?, false);
        Ok(ExprSimplifyResult::Simplified(among))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = canonical_array(&call.args[0].to_array(call.number_rows)?)?;
        let (found, lists) = match &call.args[1] {
            ColumnarValue::Scalar(ScalarValue::List(list)) => {
                (are_among(&values, list, &call.config_options)?, ListArray::clone(list))
            }
            lists => {
                let lists = canonical_array(&lists.to_array(call.number_rows)?)?;
                (are_in_own_lists(&values, lists.as_list())?, lists.as_list().clone())
            }
        };
        let (null_values, null_items) = (values.logical_nulls(), lists.values().logical_nulls());
        let has_null_item = |list: usize| {
            let (start, len) = (lists.value_offsets()[list], lists.value_length(list));
            null_items.as_ref().is_some_and(|it| it.slice(start as _, len as _).null_count() > 0)
        };
        let is_closed = BooleanBuffer::collect_bool(lists.len(), |list| !has_null_item(list));
        let is_known = BooleanBuffer::collect_bool(values.len(), |row| {
            // A constant is one list for all rows.
            let list = row.min(lists.len() - 1);
            let is_valid = null_values.as_ref().is_none_or(|it| it.is_valid(row));
            lists.is_valid(list)
                && (lists.value_length(list) == 0
                    || is_valid && (found.value(row) || is_closed.value(list)))
        });
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(
            found,
            Some(NullBuffer::new(is_known)),
        ))))
    }
}

fn comparator(left: &dyn Array, right: &dyn Array) -> Result<DynComparator> {
    Ok(make_comparator(left, right, Default::default())?)
}

fn are_in_own_lists(values: &ArrayRef, lists: &ListArray) -> Result<BooleanBuffer> {
    let (order, offsets) = (comparator(values, lists.values())?, lists.value_offsets());
    Ok(BooleanBuffer::collect_bool(values.len(), |row| {
        (offsets[row]..offsets[row + 1]).any(|item| order(row, item as usize).is_eq())
    }))
}

/// Whether each of `values`, which are canonical, is an item of the one row of `list`.
pub(in crate::compat) fn are_among(
    values: &ArrayRef,
    list: &Arc<ListArray>,
    options: &ConfigOptions,
) -> Result<BooleanBuffer> {
    let table = Execution::of(options).once_for(list, || ItemTable::new(&list.value(0)))?;
    let (hashes, order) = (hashes_of(values)?, comparator(values, &table.items)?);
    Ok(BooleanBuffer::collect_bool(values.len(), |row| {
        table.find(hashes[row], |item| order(row, item).is_eq()).is_ok()
    }))
}

fn hashes_of(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

struct ItemTable {
    items: ArrayRef,
    /// Each distinct item's position, under its hash or the next number that was free.
    positions: HashMap<u64, usize>,
}

impl ItemTable {
    fn new(items: &ArrayRef) -> Result<Self> {
        check_room("the items of a list", items.len().saturating_mul(TABLE_BYTES_PER_ITEM))?;
        let items = canonical_array(items)?;
        let (hashes, order) = (hashes_of(&items)?, comparator(&items, &items)?);
        let mut table = Self { positions: HashMap::with_capacity(items.len()), items };
        for (new, hash) in hashes.into_iter().enumerate() {
            if let Err(free) = table.find(hash, |item| order(new, item).is_eq()) {
                table.positions.insert(free, new);
            }
        }
        Ok(table)
    }

    /// Fails with the key under which such an item would go.
    fn find(&self, mut key: u64, is_it: impl Fn(usize) -> bool) -> Result<(), u64> {
        while !is_it(*self.positions.get(&key).ok_or(key)?) {
            key = key.wrapping_add(1);
        }
        Ok(())
    }
}
