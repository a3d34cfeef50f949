//! Faults of DataFusion's planner that show as growth, on inputs too small for it to hurt.
//! `clauses::limits` has gemmdb on large ones.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use gemmdb::arrow::datatypes::DataType;
use gemmdb::datafusion::common::{DFSchema, Result};
use gemmdb::datafusion::logical_expr::{
    self, ColumnarValue, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use gemmdb::datafusion::optimizer::Optimizer;
use gemmdb::datafusion::prelude::abs;
use gemmdb::datafusion::sql::sqlparser::ast::Expr;
use gemmdb::datafusion::sql::sqlparser::dialect::Dialect;
use gemmdb::datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::Upstream;

fn plan(sql: &str) -> LogicalPlan {
    let upstream = Upstream::new();
    upstream.runtime.block_on(upstream.context.state().create_logical_plan(sql)).unwrap()
}

#[test]
fn backtracking() {
    #[derive(Debug, Default)]
    struct Counting(Cell<usize>);

    impl Dialect for Counting {
        fn is_identifier_start(&self, letter: char) -> bool {
            letter.is_alphabetic()
        }

        fn is_identifier_part(&self, letter: char) -> bool {
            letter.is_alphabetic()
        }

        fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
            self.0.update(|attempts| attempts + 1);
            None
        }
    }

    let attempts = Counting::default();
    assert!(Parser::parse_sql(&attempts, &format!("SELECT {}", "CAST(".repeat(10))).is_err());
    assert!(attempts.0.get() > 1 << 10);
}

#[test]
fn nested_aliases() {
    let plan = plan(&format!("SELECT {}2{}", "pow(".repeat(10), ", 1)".repeat(10)));
    assert!(plan.schema().field(0).name().len() > 1 << 12);
}

#[test]
fn set_operation_chains() {
    let plan = plan(&["SELECT 1"; 30].join(" UNION ALL "));
    let lefts = std::iter::successors(Some(&plan), |plan| plan.inputs().first().copied());
    assert!(lefts.count() >= 30);
}

#[test]
fn inlined_filters() {
    let steps = ("SELECT n + n AS n FROM (".repeat(10), ")".repeat(10));
    let sql = format!(
        "FROM ({}SELECT value AS n FROM range(3){}) SELECT n WHERE n > 1",
        steps.0, steps.1
    );
    let state = Upstream::new().context.state();
    let pushing = state.optimizers().iter().filter(|rule| rule.name() == "push_down_filter");
    let optimizer = Optimizer::with_rules(pushing.cloned().collect());
    let pushed = optimizer.optimize(plan(&sql), &state, |_, _| {}).unwrap();
    assert!(pushed.to_string().matches("value").count() > 1 << 10);
}

#[test]
fn call_chains() {
    static NAMINGS: AtomicUsize = AtomicUsize::new(0);

    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Counting(Signature);

    impl ScalarUDFImpl for Counting {
        fn name(&self) -> &str {
            "counting"
        }

        fn schema_name(&self, _: &[logical_expr::Expr]) -> Result<String> {
            Ok(NAMINGS.fetch_add(1, Ordering::Relaxed).to_string())
        }

        fn signature(&self) -> &Signature {
            &self.0
        }

        fn return_type(&self, _: &[DataType]) -> Result<DataType> {
            Ok(DataType::Float64)
        }

        fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
            unreachable!()
        }
    }

    let innermost = ScalarUDF::from(Counting(Signature::nullary(Volatility::Immutable)));
    let chain = (0..20).fold(innermost.call(Vec::new()), |chain, _| abs(chain));
    chain.get_type(&DFSchema::empty()).unwrap();
    assert!(NAMINGS.load(Ordering::Relaxed) > 20);
}
