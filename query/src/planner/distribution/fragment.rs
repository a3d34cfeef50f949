//! Cuts a fragment out of a plan: what a worker reads for itself, and what it must be sent.

use std::cell::RefCell;
use std::sync::Arc;

use core_db::Name;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    EmptyRelation, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableScan, lit,
};

use super::Distribution;
use super::encoding::{Input, decode, encode, input_name};
use super::node::{Gather, describe};
use super::scans::{Scans, Source};
use super::split::Split;
use crate::exprs::build::{Build, by_position, extension};
use crate::exprs::{InBuckets, any_expression, as_placeholder, placeholder, rewrite_named};
use crate::operators::SpoolTable;
use crate::operators::gather::{self, Fragment, MOST_UNFILED_BYTES, name_on_worker};
use crate::planner::query::is_row_by_row;
use crate::planner::spool::With;
use crate::runtime::Execution;
use crate::sources::files::ParquetFiles;

impl Distribution<'_> {
    /// A node that gives the rows of `plan` for each shard, for a `split` of what lies under its top
    /// nodes. Each of those has one input.
    pub(super) fn gathered_below(
        &mut self,
        plan: LogicalPlan,
        mut split: Split,
    ) -> Result<Option<LogicalPlan>> {
        let mut node = &plan;
        let mut depth = 0;
        while depth == 0
            || !matches!(
                node,
                LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_)
            )
        {
            (node, depth) = (node.inputs()[0], depth + 1);
        }
        split.path.extend(std::iter::repeat_n(0, depth + 1));
        self.gathered(plan, split)
    }

    /// A node that gives the rows of `plan` for each shard.
    pub(super) fn gathered(
        &mut self,
        plan: LogicalPlan,
        split: Split,
    ) -> Result<Option<LogicalPlan>> {
        if split.work < self.least_bytes {
            return self.refuse("it reads too little to gain; see compute.distribute_above");
        }
        let mut cut = Cut::new(&self.scans, &split);
        let sent = cut.node(plan.clone(), Some(&split.path))?;
        let Cut { providers, tables, files, split: shared, arguments, inputs, spools, .. } = cut;
        let shared = shared.ok_or_else(|| internal_datafusion_err!("a fragment has no shards"))?;
        let mut fragment = Fragment {
            plan: Default::default(),
            keeps_order: is_row_by_row(&sent, |_| true),
            gives_few_rows: plan.max_rows().is_some_and(|rows| rows <= FEW_ROWS),
            tables,
            files,
            split: shared,
        };
        let execution = Execution::of(self.session.config_options());
        let is_filed =
            |name| execution.table(name).is_ok_and(|it| it.unfiled_bytes() <= MOST_UNFILED_BYTES);
        if !fragment.all_tables().all(is_filed) {
            return self.refuse("workers read a database's folder, and a table has over 64 MiB that is only in memory");
        }
        // What cannot be read back here exactly as it was is not sent.
        let open = |wanted: &Input| {
            let provider = providers.iter().find(|(input, _)| input == wanted);
            provider
                .map(|it| it.1.clone())
                .ok_or_else(|| internal_datafusion_err!("an input is missing"))
        };
        let encoded = encode(&sent, &providers, self.session)
            .and_then(|bytes| Ok((decode(&bytes, open, self.session)?, bytes)));
        let types = |plan: &LogicalPlan| {
            Vec::from_iter(plan.schema().fields().iter().map(|it| it.data_type().clone()))
        };
        let Some((decoded, bytes)) = encoded.ok().filter(|(it, _)| types(it) == types(&plan))
        else {
            return self.refuse("it has an expression that cannot be sent to a worker");
        };
        fragment.plan = bytes;
        let description = describe(
            &fragment,
            split.key.as_ref(),
            self.is_explained.then_some(decoded),
            self.session,
        )?;
        let inputs = inputs.into_iter().map(|input| self.within(input, false).data());
        let gather = extension(Gather {
            inputs: inputs.collect::<Result<_>>()?,
            fragment: Arc::new(fragment),
            arguments,
            description,
            schema: plan.schema().clone(),
            plain: Arc::new(plan),
        });
        let around = |body, with: With| {
            Ok(extension(With {
                definition: self.within(with.definition, false)?.data,
                body,
                ..with
            }))
        };
        spools.into_iter().try_rfold(gather, around).map(Some)
    }
}

/// Even from many workers, so many rows each fit one batch.
const FEW_ROWS: usize = 256;

struct Cut<'a> {
    scans: &'a Scans,
    by: &'a Split,
    /// What the scans of the fragment read.
    providers: Vec<(Input, Arc<dyn TableProvider>)>,
    tables: Vec<Name>,
    files: Vec<Arc<ParquetFiles>>,
    split: Option<gather::Split>,
    /// What each of its parameters stands for.
    arguments: Vec<Expr>,
    /// The plans that the coordinator runs for it.
    inputs: Vec<LogicalPlan>,
    /// Those that its inputs may read, outermost first.
    spools: Vec<With>,
}

impl<'a> Cut<'a> {
    fn new(scans: &'a Scans, by: &'a Split) -> Self {
        let (providers, tables, files, inputs, spools) = Default::default();
        let arguments = Vec::from_iter(by.key.is_some().then(|| lit(ScalarValue::Binary(None))));
        Self { scans, by, providers, tables, files, split: None, arguments, inputs, spools }
    }

    /// `plan` as a worker has it. `path` leads to the scan that is split, if that is within it.
    fn node(&mut self, plan: LogicalPlan, path: Option<&[usize]>) -> Result<LogicalPlan> {
        let plan = match plan {
            LogicalPlan::TableScan(scan) if self.scans.get(&scan).is_some() => {
                return self.scan(scan, path.is_some());
            }
            _ if path.is_none() && !is_repeatable(&plan) => return self.input(plan),
            _ if let Some((with, (_, onward))) =
                With::of(&plan).zip(path.and_then(<[_]>::split_last)) =>
            {
                self.spools.push(with.clone());
                return self.node(with.body.clone(), Some(onward));
            }
            other => other,
        };
        let mut numbers = 0..;
        let plan = plan.map_children(|input| {
            let number = numbers.next();
            let onward = path.and_then(<[_]>::split_last).filter(|(at, _)| Some(**at) == number);
            self.node(input, onward.map(|(_, rest)| rest)).map(Transformed::yes)
        });
        self.with_parameters(plan.data()?)
    }

    fn scan(&mut self, mut scan: TableScan, is_split: bool) -> Result<LogicalPlan> {
        let (key, scans) = (self.by.key.clone().filter(|_| is_split), self.scans);
        let is_by_rows = is_split && key.is_none();
        let source =
            &scans.get(&scan).ok_or_else(|| internal_datafusion_err!("a scan is missing"))?.source;
        let (input, provider, split): (_, Arc<dyn TableProvider>, _) = match source {
            Source::Stored(table) => {
                if !is_by_rows && !self.tables.contains(&table.name) {
                    self.tables.push(table.name.clone());
                }
                let name = name_on_worker(&table.name, is_by_rows).parts().to_vec();
                let input = Input::Stored { name, has_positions: table.has_positions() };
                (input, Arc::new(table.clone()), gather::Split::Rows(table.name.clone()))
            }
            Source::Parquet(files) => {
                // The listing has applied some of them, and a filter above applies the others.
                scan.filters.clear();
                self.files.push(files.clone());
                let number = self.files.len() - 1;
                (
                    Input::Parquet(number),
                    Arc::new(ParquetFiles::clone(files)),
                    gather::Split::Files(number),
                )
            }
        };
        scan.source = provider_as_source(provider.clone());
        self.providers.push((input, provider));
        if is_split {
            self.split = Some(if is_by_rows { split } else { gather::Split::Keys });
        }
        let buckets = placeholder(1, ScalarValue::Binary(None).data_type(), false);
        let is_own =
            key.map(|key| ScalarUDF::from(InBuckets::new()).call(vec![key.into(), buckets]));
        self.with_parameters(LogicalPlan::TableScan(scan))?.filter(is_own)
    }

    /// A scan of the rows that the coordinator sends in place of `plan`.
    fn input(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (columns, name) = (plan.columns(), input_name(self.inputs.len()));
        // A table has at least one column.
        let rows = if columns.is_empty() { plan.project(vec![lit(true)])? } else { plan };
        let names = by_position(rows.schema().fields().len());
        let rows = rows.rename(&names)?;
        let schema = Arc::new(Schema::new(rows.schema().fields().clone()));
        let provider: Arc<dyn TableProvider> =
            Arc::new(SpoolTable { name: name.last().into(), schema });
        self.providers.push((
            Input::Stored { name: name.parts().to_vec(), has_positions: false },
            provider.clone(),
        ));
        self.inputs.push(rows);
        LogicalPlanBuilder::scan(name.last(), provider_as_source(provider), None)?
            .build()?
            .rename(&columns)
    }

    /// The top node of `plan`, with a parameter of the fragment for each parameter and subquery of the query.
    fn with_parameters(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_argument = |part: &Expr| match part {
            Expr::ScalarFunction(call) => matches!(call.args[..], [Expr::ScalarSubquery(_)]),
            other => as_placeholder(other).is_some() || matches!(other, Expr::ScalarSubquery(_)),
        };
        if !any_expression(&plan, is_argument) {
            return Ok(plan);
        }
        let arguments = RefCell::new(&mut self.arguments);
        let replace = |part: Expr| {
            if !is_argument(&part) {
                return Ok(Transformed::no(part));
            }
            let (data_type, mut arguments) =
                (part.get_type(&DFSchema::empty())?, arguments.borrow_mut());
            let known = arguments.iter().position(|it| *it == part);
            let number = 1 + known.unwrap_or(arguments.len());
            arguments.extend(known.is_none().then_some(part));
            Ok(Transformed::new(
                placeholder(number, data_type, false),
                true,
                TreeNodeRecursion::Jump,
            ))
        };
        rewrite_named(plan, |expr| expr.transform_down(replace)).data()
    }
}

/// Whether every worker gets the same rows from the top node of `plan`, given the same inputs.
fn is_repeatable(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row, schema }) => {
            *produce_one_row && schema.fields().is_empty()
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Unnest(_) => !any_expression(plan, Expr::is_volatile_node),
        _ => false,
    }
}
