//! How an operator reads its inputs: a table in place, and anything else as it comes.

use std::collections::VecDeque;
use std::sync::Arc;

use compute_bridge::Owner;
use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, resources_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, execute_stream, execute_stream_partitioned,
};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::concat::batch_of;
use super::{Batches, Plan, Task};
use crate::runtime::outcome_of;
use crate::sources::{InputRows, SegmentScanExec};
use crate::types::tensor::Real;

/// One thread copies this much sooner than it could share the work.
const SERIAL_BYTES: usize = 1 << 20;
/// How far a partition may run ahead of its reader.
const BATCHES_AHEAD: usize = 4;

/// An input as one batch.
pub(crate) struct Whole {
    pub rows: RecordBatch,
    /// The batches that `rows` joins, if it has all their rows.
    parts: Vec<InputRows>,
}

impl Whole {
    pub fn not_stored(rows: RecordBatch) -> Self {
        Self { rows, parts: Vec::new() }
    }

    /// The stored chunk that `values`, from `column`, lies in. It lets them stay on the GPU.
    pub fn owner<T: Real>(&self, column: usize, values: &[T]) -> Option<Owner> {
        let [only] = &self.parts[..] else { return None };
        owner_in(only, column, values)
    }
}

/// `None` also if `values` were converted from the chunk's, and so are not its own memory.
fn owner_in<T: Real>(rows: &InputRows, column: usize, values: &[T]) -> Option<Owner> {
    Some(rows.chunk(column).filter(|chunk| chunk.holds(bytemuck::cast_slice(values)))?.clone())
}

impl Task {
    /// The rows of an input, in any order. A table in memory comes as whole segments rather than
    /// slices of a batch's size, so that a kernel can read its memory in place.
    pub async fn read(&self, input: usize) -> Result<BoxStream<'static, Result<InputRows>>> {
        let (input, context) = (&self.inputs[input], self.context.clone());
        if let Some(scan) = input.downcast_ref::<SegmentScanExec>() {
            return Ok(stream::iter(scan.read_in_place(context).await?).map(Ok).boxed());
        }
        let batches = match (in_memory(input.as_ref()), self.partition) {
            (Some(memory), _) => {
                let partitions =
                    (0..memory.partitions().len()).map(|it| memory.open(it, context.clone()));
                stream::iter(partitions.collect::<Result<Vec<_>>>()?).flatten().boxed()
            }
            (None, Some((partition, _))) => input.execute(partition, context)?.boxed(),
            (None, None) => execute_stream(input.clone(), context)?.boxed(),
        };
        Ok(batches.map_ok(InputRows::not_stored).boxed())
    }

    /// The batches of an input, from each of its partitions in turn, so that their order repeats.
    pub fn read_in_turns(&self, input: usize) -> Result<Batches> {
        let input = &self.inputs[input];
        let count = input.output_partitioning().partition_count();
        if count == 1 {
            return Ok(input.execute(0, self.context.clone())?.boxed());
        }
        let start = |partition| {
            let mut builder = RecordBatchReceiverStream::builder(input.schema(), BATCHES_AHEAD);
            let (mut batches, sender) =
                (input.execute(partition, self.context.clone())?, builder.tx());
            builder.spawn(async move {
                while let Some(batch) = batches.try_next().await?
                    && sender.send(Ok(batch)).await.is_ok()
                {}
                Ok(())
            });
            Ok(builder.build())
        };
        let turns: VecDeque<_> = (0..count).map(start).collect::<Result<_>>()?;
        let next = |mut turns: VecDeque<SendableRecordBatchStream>| async move {
            while let Some(mut partition) = turns.pop_front() {
                if let Some(batch) = partition.try_next().await? {
                    turns.push_back(partition);
                    return Ok(Some((batch, turns)));
                }
            }
            Ok(None)
        };
        Ok(stream::try_unfold(turns, next).boxed())
    }

    /// All of an input, partition after partition. What is not read in place is added to `memory`.
    pub async fn whole(&self, input: usize, memory: &Arc<MemoryReservation>) -> Result<Whole> {
        self.whole_within(input, memory, usize::MAX).await
    }

    /// The batches of an input, partition after partition, and the rows that they are if it is in memory.
    /// It fails once `memory` holds more than `most_bytes`.
    pub async fn batches_within(
        &self,
        index: usize,
        memory: &Arc<MemoryReservation>,
        most_bytes: usize,
    ) -> Result<(Vec<RecordBatch>, Vec<InputRows>)> {
        let (input, mut parts) = (&self.inputs[index], Vec::<InputRows>::new());
        let schema = input.schema();
        let batches: Vec<RecordBatch> = if is_in_memory(input) {
            parts = self.read(index).await?.try_collect().await?;
            let gather = |InputRows { selection, .. }: &InputRows| {
                let batch = selection.gather(schema.clone())?;
                memory.try_grow(if selection.rows.is_some() { row_bytes(&batch) } else { 0 })?;
                Ok(batch)
            };
            parts.iter().map(gather).collect::<Result<_>>()?
        } else {
            // Waking a thread for the one row of a search's query would take a good part of a small search.
            let is_trivial = input.is::<PlaceholderRowExec>();
            let collect = |batches: SendableRecordBatchStream| {
                let memory = memory.clone();
                let counted = batches.map(move |batch| {
                    if memory.size() > most_bytes {
                        return resources_err!("an input is past the limit of {most_bytes} bytes");
                    }
                    batch.and_then(|batch| memory.try_grow(row_bytes(&batch)).map(|()| batch))
                });
                let rows = counted.try_collect::<Vec<_>>();
                async move {
                    if is_trivial { rows.await } else { outcome_of(SpawnedTask::spawn(rows)).await }
                }
            };
            let partitions: Vec<_> =
                execute_stream_partitioned(input.clone(), self.context.clone())?
                    .into_iter()
                    .map(collect)
                    .collect();
            try_join_all(partitions).await?.concat()
        };
        Ok((batches, parts))
    }

    /// The same as one batch.
    pub async fn whole_within(
        &self,
        index: usize,
        memory: &Arc<MemoryReservation>,
        most_bytes: usize,
    ) -> Result<Whole> {
        let (batches, parts) = self.batches_within(index, memory, most_bytes).await?;
        let (input, schema) = (&self.inputs[index], self.inputs[index].schema());
        let copied = if batches.len() > 1 { batches.iter().map(row_bytes).sum() } else { 0 };
        memory.try_grow(copied)?;
        let rows = match copied > SERIAL_BYTES {
            true => self.engine.in_parallel(|| batch_of(&schema, &batches))?,
            false => concat_batches(&schema, &batches)?,
        };
        if is_in_memory(input) && parts.iter().all(|part| part.selection.rows.is_none()) {
            return Ok(Whole { rows, parts });
        }
        // The batches that were reserved one by one are freed, and their copy takes their place.
        let reserved = |(batch, at): (&RecordBatch, usize)| match parts.get(at) {
            Some(part) if part.selection.rows.is_none() => 0,
            _ => row_bytes(batch),
        };
        memory.shrink(batches.iter().zip(0..).map(reserved).sum::<usize>().min(copied));
        Ok(Whole::not_stored(rows))
    }
}

/// Whether `input` is a stored or a registered table, whose rows take no memory of the query's.
pub(crate) fn is_in_memory(input: &Plan) -> bool {
    input.is::<SegmentScanExec>() || in_memory(input.as_ref()).is_some()
}

pub(crate) fn in_memory(plan: &dyn ExecutionPlan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}
