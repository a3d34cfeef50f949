//! What happens to batches on their way from one operator to the next.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt};

use super::Terms;
use crate::compat::resources::window_memory::{self, Backlog};
use crate::compat::resources::{long_unnest, nested_loop_spill, sliced_batches, wrapping_take};
use crate::operators::Plan;

/// Then other tasks get a turn, and a window, which calls itself for each batch, unwinds its stack.
const MOST_BATCHES_IN_A_ROW: usize = 64;

/// What an operator asks of the batches of one input.
#[derive(Debug, Clone)]
pub(super) struct Consumer {
    side: Side,
    batch_rows: usize,
    /// Whether a batch is cut down to a size in bytes.
    is_sized: bool,
    reserves_buffers: bool,
    is_window: bool,
    /// The column that it unnests.
    list: Option<usize>,
    /// In all the batches of a partition.
    most_rows: usize,
}

/// A join copies a held row for each row that it streams, and only the data can tell how long its
/// lists and texts are. The sides share the most bytes that a held row has had.
#[derive(Debug, Clone)]
enum Side {
    Held(Arc<AtomicUsize>),
    Streamed(Arc<AtomicUsize>),
    Neither,
}

impl Consumer {
    pub fn user(batch_rows: usize) -> Self {
        Self {
            batch_rows,
            side: Side::Neither,
            is_sized: true,
            reserves_buffers: false,
            is_window: false,
            list: None,
            most_rows: usize::MAX,
        }
    }

    /// For slices of a result that is in memory anyway, and need not fit an operator's cache.
    pub fn user_of_slices(terms: &Terms) -> Self {
        Self { is_sized: false, ..Self::user(terms.batch_rows.saturating_mul(16)) }
    }

    pub fn of(
        operator: &Plan,
        input: usize,
        batch_rows: usize,
        held_row: &Arc<AtomicUsize>,
    ) -> Self {
        let side = match (sliced_batches::holds_left(operator), input) {
            (true, 0) => Side::Held(held_row.clone()),
            (true, _) => Side::Streamed(held_row.clone()),
            (false, _) => Side::Neither,
        };
        Self {
            side,
            batch_rows,
            is_sized: true,
            reserves_buffers: sliced_batches::reserves_buffers(operator, input),
            is_window: window_memory::is_window(operator),
            list: long_unnest::list_of(operator),
            most_rows: wrapping_take::most_rows(operator, input),
        }
    }
}

pub(super) struct Handover {
    batches: SendableRecordBatchStream,
    /// The part of the last batch that is yet to be handed on, and the rows in each piece of it.
    rest: Option<(RecordBatch, usize)>,
    consumer: Consumer,
    /// Of the producer and of the consumer, where they are windows.
    drained: Option<Arc<Backlog>>,
    filled: Option<Arc<Backlog>>,
    terms: Arc<Terms>,
    rows: usize,
    batches_in_a_row: usize,
    /// A kept plan is not lent to another execution while this lives.
    _context: Arc<TaskContext>,
}

impl Handover {
    /// `context` is the consumer's.
    pub fn stream(
        batches: SendableRecordBatchStream,
        drained: Option<Arc<Backlog>>,
        consumer: Consumer,
        context: &Arc<TaskContext>,
        terms: Arc<Terms>,
    ) -> SendableRecordBatchStream {
        let schema = batches.schema();
        let filled = consumer.is_window.then(|| context.session_config().get_extension()).flatten();
        let (rest, rows, batches_in_a_row) = Default::default();
        let handover = Self {
            batches,
            rest,
            consumer,
            drained,
            filled,
            terms,
            rows,
            batches_in_a_row,
            _context: context.clone(),
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, handover))
    }

    /// `batch`, and how many of its rows go at a time.
    fn receive(&mut self, batch: RecordBatch) -> Result<(RecordBatch, usize)> {
        let (rows, bytes) = (batch.num_rows(), row_bytes(&batch));
        self.rows += rows;
        wrapping_take::check_rows(self.rows, self.consumer.most_rows)?;
        // Whoever takes the batch may keep it, or a copy.
        self.terms.memory.make_room("the query", bytes.min(self.terms.batch_bytes))?;
        let is_large = self.consumer.is_sized && bytes > 2 * self.terms.batch_bytes;
        let piece_rows =
            if is_large { self.terms.rows_of(bytes / rows.max(1)) } else { usize::MAX };
        if let Side::Held(widest) = &self.consumer.side {
            widest.fetch_max(bytes / rows.max(1), Relaxed);
        }
        let most_rows = match self.held_row_bytes() {
            0 => self.consumer.batch_rows,
            held => self.consumer.batch_rows.min(self.terms.rows_of(held)),
        };
        Ok((batch, piece_rows.min(most_rows)))
    }

    fn held_row_bytes(&self) -> usize {
        if let Side::Streamed(widest) = &self.consumer.side { widest.load(Relaxed) } else { 0 }
    }

    fn hand_on(&mut self, mut batch: RecordBatch, piece_rows: usize) -> Result<RecordBatch> {
        if batch.num_rows() > piece_rows {
            self.rest = Some((batch.slice(piece_rows, batch.num_rows() - piece_rows), piece_rows));
            batch = batch.slice(0, piece_rows);
        }
        if let Some(backlog) = &self.drained {
            backlog.remove(batch.num_rows());
        }
        if let Some(backlog) = &self.filled {
            backlog.add(&batch)?;
        }
        if self.held_row_bytes() > self.terms.batch_bytes / self.terms.batch_rows {
            // The join may keep the copies until it has a batch of them.
            self.terms.memory.make_room("a join", self.terms.batch_bytes)?;
        }
        if let Some(list) = self.consumer.list {
            drop(self.terms.memory.reserve("unnest", long_unnest::copied_bytes(&batch, list))?);
        }
        if self.consumer.reserves_buffers { sliced_batches::trim(batch) } else { Ok(batch) }
    }

    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        self.terms.slot.check_cancelled()?;
        let (batch, piece_rows) = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(self.batches.poll_next_unpin(context)) {
                Some(batch) => self.receive(batch.map_err(nested_loop_spill::as_final)?)?,
                None => return Poll::Ready(None),
            },
        };
        Poll::Ready(Some(self.hand_on(batch, piece_rows)))
    }
}

impl Stream for Handover {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let polled = if self.batches_in_a_row < MOST_BATCHES_IN_A_ROW {
            self.poll_piece(context)
        } else {
            context.waker().wake_by_ref();
            Poll::Pending
        };
        self.batches_in_a_row = if polled.is_ready() { self.batches_in_a_row + 1 } else { 0 };
        polled
    }
}
