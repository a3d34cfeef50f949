//! TRAIN: its options, and the write of what it has learned.

use std::sync::Arc;

use compute_bridge::{Decision, Method, Optimizer};
use core_db::{Name, NewRows};
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt64Array};
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr};

use super::{Outcome, WriteContext, columns};
use crate::exprs::syntax;
use crate::functions::table_functions::Usage;
use crate::learning::{Batches, Loss, TrainedColumn, Training};
use crate::operators::Arguments;
use crate::planner::{Names, bind};
use crate::runtime::{Execution, in_background};
use crate::sql::{self, Train};
use crate::types::OrFail;

const OPTIONS: [&str; 8] = [
    "optimizer",
    "learning_rate",
    "steps",
    "momentum",
    "weight_decay",
    "batch_table",
    "batch_rows",
    "seed",
];
/// Each step is a row of the result.
const MOST_STEPS: usize = 1 << 30;

struct Options;

impl Usage for Options {
    fn misuse(&self, fault: impl std::fmt::Display) -> DataFusionError {
        Train::misuse(fault)
    }
}

impl WriteContext<'_> {
    pub async fn train(
        &mut self,
        Train { columns: names, loss, options, is_analyzed }: Train,
    ) -> Result<Outcome> {
        let (memory, mut trained) =
            (self.engine.memory.open_account(), Vec::<TrainedColumn>::new());
        for (table, column) in names {
            let name = self.state.table_name(&table)?;
            let table = self.table(&name)?;
            let column =
                columns::positions(table.columns(), &[self.state.column_name(&column.into())?])?[0];
            if let Some(twice) = trained.iter().find(|it| it.table == name && it.column == column) {
                return plan_err!("TRAIN names {} twice", twice.label);
            }
            trained.push(TrainedColumn::new(&name, &table, column, &memory)?);
        }
        let training = self.training(options).await?;
        let plan = self.state.optimize(&bind::plan(&self.state, loss).await?)?;
        let loss = Loss::new(plan, trained, (self.state.clone(), self.state.task_ctx()), memory)?;
        let execution = Execution::of(self.state.config_options());
        *execution.decisions.lock() = is_analyzed.then(Vec::new);
        let ((values, losses), loss) =
            in_background(move || Ok((training.run(&loss)?, loss))).await?;
        self.store_trained(&loss.columns, &values).await?;
        Outcome::query(match execution.decisions.lock().take() {
            Some(decisions) => stages(&decisions)?,
            None => {
                let steps = Arc::new(Int64Array::from_iter_values(1..=losses.len() as i64));
                RecordBatch::try_from_iter_with_nullable([
                    ("step", steps as ArrayRef, false),
                    ("loss", Arc::new(losses), true),
                ])?
            }
        })
    }

    async fn store_trained(
        &mut self,
        trained: &[TrainedColumn],
        values: &[ArrayRef],
    ) -> Result<()> {
        for (at, first) in trained.iter().enumerate() {
            if trained[..at].iter().any(|earlier| earlier.table == first.table) {
                continue;
            }
            let own = trained.iter().zip(values).filter(|(it, _)| it.table == first.table);
            let (columns, mut values): (Vec<_>, Vec<_>) =
                own.map(|(it, values)| (it.column, values.clone())).unzip();
            let mut target = self.target(first.table.clone())?;
            let schema = target.fit_for_update(&columns).await?.schema.clone();
            values.push(Arc::new(UInt64Array::from(first.positions())));
            let mut rows = NewRows::new(&target.store, schema.clone());
            rows.push(&RecordBatch::try_new(schema, values)?).or_fail()?;
            target.update(&columns, rows)?;
            self.publish(target).await?;
        }
        Ok(())
    }

    async fn training(&self, options: Vec<(String, Expr)>) -> Result<Training> {
        let mut given = Vec::<(String, ScalarValue)>::new();
        let mut batch_table = None;
        for (name, value) in options {
            if !OPTIONS.contains(&&*name) {
                return Err(Train::misuse(format!("there is no option {name}")));
            } else if given.iter().any(|(known, _)| *known == name) {
                return Err(Train::misuse(format!("{name} is given twice")));
            }
            let words = match &value {
                Expr::Identifier(word) => Some(vec![word.clone()]),
                Expr::CompoundIdentifier(words) => Some(words.clone()),
                _ => None,
            };
            let value = match words.map(ast::ObjectName::from) {
                Some(words) => {
                    batch_table = batch_table.or((name == "batch_table")
                        .then(|| self.state.table_name(&words))
                        .transpose()?);
                    words.to_string().into()
                }
                None => value_of(&self.state, value).await?,
            };
            given.push((name, value));
        }
        let options = Arguments { function: Options, given };
        let momentum = options.number("momentum", 0.0)?;
        let method = options
            .choice("optimizer", &[("adam", Method::Adam), ("sgd", Method::Sgd { momentum })])?;
        if method == Method::Adam && momentum != 0.0 {
            return Err(Train::misuse("momentum belongs to the optimizer 'sgd'"));
        }
        let seed = options.count("seed", 0, 0..=usize::MAX)? as u64;
        let batches = match (options.get("batch_table"), options.get("batch_rows")) {
            (Some(_), Some(_)) => {
                let table: Name = batch_table.map_or_else(
                    || options.text("batch_table").map(|it| self.state.resolve(it.into())),
                    Ok,
                )?;
                self.table(&table)?;
                Some(Batches {
                    table,
                    rows: options.count("batch_rows", 1, 1..=u32::MAX as usize)?,
                    seed,
                })
            }
            (None, None) => None,
            _ => return Err(Train::misuse("batch_table and batch_rows go together")),
        };
        Ok(Training {
            optimizer: Optimizer { method, learning_rate: options.number("learning_rate", 0.001)? },
            weight_decay: options.number("weight_decay", 0.0)?,
            steps: options.count("steps", 100, 1..=MOST_STEPS)?,
            batches,
        })
    }
}

async fn value_of(state: &SessionState, value: Expr) -> Result<ScalarValue> {
    let mut query = Statement::Statement(Box::new(ast::Statement::Query(syntax::select(
        [value],
        Vec::new(),
        None,
    )?)));
    sql::prepare(&mut query, state, |_| {})?;
    let batches = DataFrame::new(state.clone(), bind::plan(state, query).await?).collect().await?;
    let row = batches.iter().find(|batch| batch.num_rows() > 0);
    row.map_or(Ok(ScalarValue::Null), |row| ScalarValue::try_from_array(row.column(0), 0))
}

/// What EXPLAIN ANALYZE shows: each stage of the first step, and then the other steps.
fn stages(decisions: &[Decision]) -> Result<RecordBatch> {
    let (passes, lines): (Vec<_>, Vec<_>) = decisions
        .iter()
        .map(|Decision { op, shape, dtype, device, kernel, phases, reason, .. }| {
            let (pass, what) = match shape.split_once(": ") {
                Some((pass, shape)) => (pass, format!("{op} of {shape}")),
                None => ("steps", format!("{shape}, because {reason}")),
            };
            (
                pass,
                format!(
                    "{what}: device={device}, kernel={kernel}, dtype={dtype}, time={:.2?}",
                    phases.kernel
                ),
            )
        })
        .unzip();
    let [passes, lines] =
        [StringArray::from(passes), StringArray::from(lines)].map(|it| Arc::new(it) as ArrayRef);
    Ok(RecordBatch::try_from_iter([("plan_type", passes), ("plan", lines)])?)
}
