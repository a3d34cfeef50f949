//! Rows that are computed once and read in several places: a materialised CTE, or the outer side
//! of a dependent join.
//!
//! A [`With`] node holds the rows' definition, and a body in which scans of a [`SpoolTable`] read them.

mod prune;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableScan, UserDefinedLogicalNodeCore, lit,
};
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::prune::PruneSpools;
use crate::compat::optimizer::NO_LIMIT;
use crate::exprs::any_node;
use crate::exprs::build::{Build, by_position, extension, named};
use crate::operators::{FillSpool, OperatorExec, ROW, SpoolTable};

/// Plans are put together from views that were planned apart, so no two spools share a number.
static SPOOLS: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Spool {
    name: String,
    definition: LogicalPlan,
    columns: Vec<Column>,
    scan: LogicalPlan,
}

impl Spool {
    pub fn new(rows: LogicalPlan, options: &ConfigOptions) -> Result<Self> {
        let name = format!("spool_{}", SPOOLS.fetch_add(1, Ordering::Relaxed));
        let columns = rows.columns();
        let definition = rows.rename(&by_position(columns.len()))?;
        let typed = crate::planner::subqueries::with_final_types(definition.clone(), options)?;
        let fields =
            typed.schema().fields().iter().map(|it| it.as_ref().clone().with_nullable(true));
        let fields: Vec<_> = fields.chain([Field::new(ROW, DataType::UInt64, false)]).collect();
        let table = SpoolTable { name: name.clone(), schema: Arc::new(Schema::new(fields)) };
        let source = provider_as_source(Arc::new(table));
        let scan = LogicalPlanBuilder::scan(TableReference::bare(&*name), source, None)?.build()?;
        Ok(Self { name, definition, columns, scan })
    }

    /// Its columns by position, and then the number of each row.
    pub fn scan(&self) -> &LogicalPlan {
        &self.scan
    }

    /// The rows, with the columns that they came with.
    pub fn read(&self) -> Result<LogicalPlan> {
        self.scan.clone().rename(&self.columns)
    }

    /// The rows, with a last column `row` that numbers them.
    pub fn read_numbered(&self, row: &Column) -> Result<LogicalPlan> {
        let names = self.columns.iter().chain([row]);
        let exprs =
            self.scan.columns().into_iter().zip(names).map(|(own, name)| named(own.into(), name));
        self.scan.clone().project(exprs.collect())
    }

    /// `body`, with the rows at hand for all that reads them.
    pub fn around(self, body: LogicalPlan) -> Result<LogicalPlan> {
        // The LIMIT keeps out filters such as `random() < 0.5`, which name no column.
        let definition =
            LogicalPlanBuilder::from(self.definition).limit(0, Some(NO_LIMIT))?.build()?;
        With::around(&self.name, &definition, body)
    }
}

/// The name of the spool that `scan` reads, if it reads one.
pub(crate) fn spool_of(scan: &TableScan) -> Option<&str> {
    let is_spool = source_as_provider(&scan.source).is_ok_and(|table| table.is::<SpoolTable>());
    is_spool.then(|| scan.table_name.table())
}

/// `plan` with each spool's definition where it is read. That shows where columns come from, but
/// must not be run.
pub(crate) fn inlined(plan: LogicalPlan) -> Result<LogicalPlan> {
    let inline = |node: LogicalPlan| {
        let Some(With { name, definition, body }) = With::of(&node).cloned() else {
            return Ok(Transformed::no(node));
        };
        let rows = definition.extend([lit(0_u64).alias(ROW)])?.alias(&name)?;
        let body = body.transform_up_with_subqueries(|node| match &node {
            LogicalPlan::TableScan(scan) if spool_of(scan) == Some(&name) => {
                Ok(Transformed::yes(rows.clone()))
            }
            _ => Ok(Transformed::no(node)),
        });
        body.data().map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(inline).data()
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct With {
    pub name: String,
    pub definition: LogicalPlan,
    pub body: LogicalPlan,
}

impl With {
    pub fn plan(&self, inputs: &[Arc<dyn ExecutionPlan>]) -> Arc<dyn ExecutionPlan> {
        let spec = FillSpool { name: self.name.clone() };
        OperatorExec::plan(spec, &*self.name, inputs, &inputs[1].schema())
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub fn is_read_by(name: &str, plan: &LogicalPlan) -> bool {
        any_node(
            plan,
            |node| matches!(node, LogicalPlan::TableScan(scan) if spool_of(scan) == Some(name)),
        )
    }

    /// The node stands as low as it can. Above a sort, it would make DataFusion drop that sort.
    pub fn around(name: &str, definition: &LogicalPlan, body: LogicalPlan) -> Result<LogicalPlan> {
        let reads = |plan: &LogicalPlan| Self::is_read_by(name, plan);
        if !reads(&body) {
            return Ok(body);
        }
        let mut in_subqueries = false;
        body.apply_subqueries(|subquery| {
            in_subqueries |= reads(subquery);
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        })?;
        let readers = body.inputs().into_iter().filter(|input| reads(input)).count();
        let is_repeated = matches!(body, LogicalPlan::RecursiveQuery(_) | LogicalPlan::Subquery(_));
        let is_lateral =
            body.inputs().into_iter().any(|input| matches!(input, LogicalPlan::Subquery(_)));
        if readers == 1 && !in_subqueries && !is_repeated && !is_lateral {
            return body
                .map_children(|input| Self::around(name, definition, input).map(Transformed::yes))
                .data();
        }
        Ok(extension(Self { name: name.into(), definition: definition.clone(), body }))
    }
}

impl UserDefinedLogicalNodeCore for With {
    fn name(&self) -> &str {
        "With"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.definition, &self.body]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.body.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "With: {}", self.name)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Ok([definition, body]) = <[_; 2]>::try_from(inputs) else {
            return datafusion::common::internal_err!("With has two inputs");
        };
        Ok(Self { name: self.name.clone(), definition, body })
    }

    fn necessary_children_exprs(&self, needed: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.definition.schema().fields().len()).collect(), needed.to_vec()])
    }
}
