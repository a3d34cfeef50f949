//! `arg_min` and `arg_max`: the values in the rows with the least or the greatest keys.

mod leaders;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;

use self::leaders::{Leaders, OneGroup, Ranking};
use crate::exprs::Sliding;
use crate::functions::manual::Entry;
use crate::types::tensor::sql_names;

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "arg_min(x, key [, n])",
        about: "The x of a row with the least key, or a list of those of the n least, in order. Rows with a NULL in either are skipped. Also `min_by`.",
        example: "SELECT arg_min(name, price) AS cheapest FROM (VALUES ('fig', 3), ('plum', 2)) t(name, price)",
    },
    Entry {
        call: "arg_max(x, key [, n])",
        about: "The same for the greatest keys. Also `max_by`.",
        example: "SELECT arg_max(name, price, 2) AS dearest FROM (VALUES ('fig', 3), ('plum', 2), ('lime', 5)) t(name, price)",
    },
];

/// Its arguments are x, the key and perhaps n, which is a BIGINT literal once they are simplified.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArgExtreme {
    /// Whether it is `arg_max`. As in a sort, NaN is above every number.
    pub is_max: bool,
    aliases: [String; 1],
    signature: Signature,
}

impl ArgExtreme {
    pub fn new(is_max: bool) -> Self {
        let aliases = [if is_max { "max_by" } else { "min_by" }.into()];
        Self { is_max, aliases, signature: Signature::user_defined(Volatility::Immutable) }
    }

    fn ranking(&self, call: &AccumulatorArgs<'_>) -> Result<Ranking> {
        let name = self.name();
        let literal = |at: usize| Some(call.exprs.get(at)?.downcast_ref::<Literal>()?.value());
        let count = match literal(2) {
            _ if call.exprs.len() == 2 => None,
            Some(&ScalarValue::Int64(Some(count @ 1..))) => Some(count as usize),
            _ => return plan_err!("in {name}(x, key, n), n must be a constant above 0"),
        };
        if !call.order_bys.is_empty() {
            return not_impl_err!("{name}(… ORDER BY …); to break ties, make the key a struct");
        }
        if call.is_distinct && count.is_some() {
            return not_impl_err!("{name}(DISTINCT x, key, n); apply DISTINCT in a subquery");
        }
        let [value, key] = [0, 1].map(|at| call.expr_fields[at].data_type());
        Ranking::new(value, key, self.is_max, count)
    }
}

impl AggregateUDFImpl for ArgExtreme {
    fn name(&self) -> &str {
        if self.is_max { "arg_max" } else { "arg_min" }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let count = |(at, given): (usize, &DataType)| match at == 2 && given.is_integer() {
            true => DataType::Int64,
            false => given.clone(),
        };
        Ok(types.iter().enumerate().map(count).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [value, _] => Ok(value.clone()),
            [value, _, count] if count.is_integer() => Ok(DataType::new_list(value.clone(), true)),
            _ => plan_err!(
                "{}(x, key [, n]) takes two values and an integer, not ({})",
                self.name(),
                sql_names(types)
            ),
        }
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let encoded = DataType::new_large_list(DataType::LargeBinary, true);
        let field = |part| Field::new(format_state_name(call.name, part), encoded.clone(), true);
        Ok(vec![field("values").into(), field("keys").into()])
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.ranking(&call)?)))
    }

    fn create_sliding_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(self.ranking(&call)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Leaders::new(self.ranking(&call)?)))
    }
}
