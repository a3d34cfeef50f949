//! Text cut between rows. One thread cuts, and others work on the chunks.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use datafusion::common::Result;
use futures::{Stream, TryStreamExt, stream};

use super::text::Text;
use super::{fault, fault_at};
use crate::runtime::in_background;

const CHUNK_BYTES: usize = 1 << 20;
/// No batch of text may pass 2 GiB.
const LONGEST_ROW_BYTES: usize = 1 << 30;

/// Whole rows, and a line end after the last.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

pub(super) type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

/// `whole_rows` says how many of some bytes, which start with a row, make up whole rows.
pub(super) fn cut(
    path: &Path,
    text: Text,
    (skipped_lines, line_end): (u64, u8),
    whole_rows: impl Fn(&[u8]) -> usize + Send + 'static,
) -> Chunks {
    let (path, mut text, mut rest, mut line) =
        (path.to_owned(), BufReader::new(text), Vec::new(), 1);
    let mut next = move || {
        while line <= skipped_lines
            && text.skip_until(line_end).map_err(|cause| fault(&path, cause))? > 0
        {
            line += 1;
        }
        let mut bytes = std::mem::take(&mut rest);
        loop {
            // Doubling keeps the search for the end of a long row linear.
            let wanted = bytes.len().max(CHUNK_BYTES);
            bytes.reserve(wanted);
            let read = text.by_ref().take(wanted as u64).read_to_end(&mut bytes);
            if read.map_err(|cause| fault(&path, cause))? < wanted {
                bytes.extend(bytes.last().filter(|&&last| last != line_end).map(|_| line_end));
                break;
            }
            match whole_rows(&bytes) {
                0 if bytes.len() < LONGEST_ROW_BYTES => {}
                0 => return Err(fault_at(&path, line, "this row does not end within 1 GiB")),
                end => {
                    rest = bytes.split_off(end);
                    break;
                }
            }
        }
        let first_line = line;
        line += count_lines(&bytes, line_end);
        Ok((!bytes.is_empty()).then_some(Chunk { bytes, first_line }))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

pub(super) fn count_lines(bytes: &[u8], line_end: u8) -> u64 {
    memchr::memchr_iter(line_end, bytes).count() as u64
}

/// What `work` makes of each of `items`, in their order. Both may block.
pub(super) fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: Box<dyn Iterator<Item = Result<T>> + Send>,
    threads: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> impl Stream<Item = Result<U>> + Send + 'static {
    let items = stream::try_unfold(items, |mut items| {
        in_background(move || Ok(items.next().transpose()?.map(|item| (item, items))))
    });
    let work = Arc::new(work);
    let start = move |item| {
        let work = work.clone();
        in_background(move || work(item))
    };
    items.map_ok(start).try_buffered(threads.max(1))
}
