//! DataFusion's operators reserve all the buffers that a batch points into. A batch is mostly a slice
//! of a segment or of a grouping's result, so a sort asks for that whole again with each slice.
//!
//! <https://github.com/apache/datafusion/issues/22757>

use std::ptr::NonNull;
use std::sync::Arc;

use core_db::value_bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, GenericListArray, OffsetSizeTrait, RecordBatch,
    StructArray, make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::Plan;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::streaming::StreamingTableExec;

/// Allocators and builders round a small buffer up by about this much.
const SLACK_BYTES: usize = 1 << 10;

/// Whether `operator` is a join that reads all of its left input first.
pub(crate) fn holds_left(operator: &Plan) -> bool {
    operator.is::<HashJoinExec>()
        || operator.is::<NestedLoopJoinExec>()
        || operator.is::<CrossJoinExec>()
}

/// Whether `operator` needs the batches of its `input` trimmed.
pub(crate) fn reserves_buffers(operator: &Plan, input: usize) -> bool {
    (holds_left(operator) && input == 0)
        || operator.is::<SortExec>()
        || operator.is::<SortPreservingMergeExec>()
        || operator.is::<SortMergeJoinExec>()
        || operator.is::<RecursiveQueryExec>()
        || operator.downcast_ref::<RepartitionExec>().is_some_and(|it| !deals_out_a_table(it))
}

/// Its slices take no memory, and trimming them would make one thread copy all of a table's text.
fn deals_out_a_table(repartition: &RepartitionExec) -> bool {
    matches!(repartition.partitioning(), Partitioning::RoundRobinBatch(_))
        && holds_its_rows(repartition.input())
}

/// Whether `plan` is a scan that neither reads files nor makes its rows up.
fn holds_its_rows(plan: &Plan) -> bool {
    let reads_files = plan
        .downcast_ref::<DataSourceExec>()
        .is_some_and(|it| it.data_source().is::<FileScanConfig>());
    let streams = plan.is::<StreamingTableExec>() || plan.is::<LazyMemoryExec>();
    plan.children().is_empty() && !reads_files && !streams
}

/// `shared`, unless what `operator` reserves is not worth counting.
pub(crate) fn runtime_for(operator: &Plan, shared: Arc<RuntimeEnv>) -> Arc<RuntimeEnv> {
    if !operator.downcast_ref().is_some_and(deals_out_a_table) {
        return shared;
    }
    let memory_pool = Arc::new(UnboundedMemoryPool::default());
    Arc::new(RuntimeEnv { memory_pool, ..Arc::unwrap_or_clone(shared) })
}

/// `batch` in buffers that hold little else. Numbers and lists of them are not copied.
pub(crate) fn trim(batch: RecordBatch) -> Result<RecordBatch> {
    if !batch.columns().iter().any(is_loose) {
        return Ok(batch);
    }
    let columns = batch.columns().iter().map(trimmed).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

fn is_loose(array: &ArrayRef) -> bool {
    array.get_buffer_memory_size() > value_bytes(array) / 4 * 5 + SLACK_BYTES
}

fn trimmed(array: &ArrayRef) -> Result<ArrayRef> {
    if !is_loose(array) {
        return Ok(array.clone());
    }
    let nulls = array.nulls().map(|nulls| NullBuffer::new(trimmed_bits(nulls.inner())));
    Ok(match array.data_type() {
        DataType::FixedSizeList(item, size @ 1..) => {
            let items = trimmed(array.as_fixed_size_list().values())?;
            Arc::new(FixedSizeListArray::try_new(item.clone(), *size, items, nulls)?)
        }
        DataType::List(item) => trimmed_lists(array.as_list::<i32>(), item, nulls)?,
        DataType::LargeList(item) => trimmed_lists(array.as_list::<i64>(), item, nulls)?,
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(trimmed).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        number if number.is_primitive() => {
            let data = array.to_data();
            let buffers = data.buffers().iter().map(trimmed_buffer).collect();
            make_array(data.into_builder().buffers(buffers).nulls(nulls).build()?)
        }
        // An array that is joined with no other would not be copied.
        _ => concat(&[array, &array.slice(0, 0)])?,
    })
}

fn trimmed_lists<O: OffsetSizeTrait>(
    lists: &GenericListArray<O>,
    item: &FieldRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let [start, end] = [0, lists.len()].map(|row| lists.offsets()[row].as_usize());
    let items = trimmed(&lists.values().slice(start, end - start))?;
    let offsets = OffsetBuffer::<O>::from_lengths(lists.offsets().lengths());
    Ok(Arc::new(GenericListArray::try_new(item.clone(), offsets, items, nulls)?))
}

fn trimmed_bits(bits: &BooleanBuffer) -> BooleanBuffer {
    BooleanBuffer::new(trimmed_buffer(&bits.sliced()), 0, bits.len())
}

/// The same bytes, as an allocation of their own size.
fn trimmed_buffer(slice: &Buffer) -> Buffer {
    let start = NonNull::from(slice.as_slice()).cast();
    // SAFETY: these are the bytes of `slice`, whose clone keeps them alive and unchanged.
    unsafe { Buffer::from_custom_allocation(start, slice.len(), Arc::new(slice.clone())) }
}
