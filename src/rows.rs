use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt, TryStreamExt};
use query::Outcome;

use crate::executor::{Executor, block_on};
use crate::{Error, Result};

/// A statement's result: a [`Stream`] of Arrow batches, or through `into_iter` a blocking iterator.
///
/// A query computes its rows as they are read. Dropping them cancels it. Any other statement has
/// already finished.
pub struct Rows {
    pub(crate) outcome: Outcome,
    pub(crate) executor: Arc<Executor>,
}

impl Rows {
    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.outcome.rows.schema()
    }

    /// Whether these are a query's rows, and not a write's count or the nothing that SET gives.
    pub fn is_query(&self) -> bool {
        self.outcome.is_query
    }

    /// All the batches.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// All the batches, for callers that are not async.
    pub fn collect_blocking(self) -> Result<Vec<RecordBatch>> {
        block_on(self.collect())
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { outcome, executor } = self.get_mut();
        match executor.within(|| outcome.rows.poll_next_unpin(context)) {
            Poll::Ready(Some(_)) if outcome.is_query && outcome.is_cancelled() => {
                Poll::Ready(Some(Err(Error::Interrupted)))
            }
            polled => polled.map_err(Error::from),
        }
    }
}

impl IntoIterator for Rows {
    type Item = Result<RecordBatch>;
    type IntoIter = BlockingRows;

    fn into_iter(self) -> BlockingRows {
        BlockingRows(self)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("schema", &self.schema()).finish_non_exhaustive()
    }
}

/// Waits for each batch of [`Rows`] in turn.
#[derive(Debug)]
pub struct BlockingRows(Rows);

impl Iterator for BlockingRows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(self.0.next())
    }
}
