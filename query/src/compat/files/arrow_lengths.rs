//! Arrow's reader believes the lengths in a file. It allocates by them, and a failed allocation ends
//! the process. This walks the messages first, and reads none of their values.
//!
//! <https://github.com/apache/arrow-rs/blob/59.3.3/arrow-ipc/src/reader.rs>

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::ipc::reader::read_footer_length;
use datafusion::arrow::ipc::{Message, MessageHeader, root_as_footer, root_as_message};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;

use super::name_of;
use crate::runtime::in_background;

const MAGIC: [u8; 6] = *b"ARROW1";
/// The footer's length, and the magic again.
pub(super) const TRAILER_BYTES: i64 = 10;
/// All but the earliest writers put this before a message's length.
const CONTINUATION: i32 = -1;

pub(super) async fn check(store: &Arc<dyn ObjectStore>, file: &ObjectMeta) -> Result<()> {
    let local = match store.get(&file.location).await?.payload {
        GetResultPayload::File(local, _) => local,
        GetResultPayload::Stream(mut chunks) => {
            let mut copy = tempfile::tempfile()?;
            while let Some(chunk) = chunks.try_next().await? {
                copy.write_all(&chunk)?;
            }
            copy
        }
    };
    let mut walk = Walk { file: local, len: file.size as i64 };
    in_background(move || Ok(walk.all())).await?.ok_or_else(|| {
        exec_datafusion_err!("{} is damaged, cut short, or no Arrow file", name_of(file))
    })
}

/// Each step gives `None` if the file is unsound.
struct Walk {
    file: File,
    len: i64,
}

impl Walk {
    fn all(&mut self) -> Option<()> {
        if self.array(0)? == MAGIC { self.blocks() } else { self.stream() }
    }

    fn blocks(&mut self) -> Option<()> {
        let end = self.len - TRAILER_BYTES;
        let footer_len = read_footer_length(self.array(end)?).ok()? as i64;
        let footer = self.bytes(end - footer_len, footer_len)?;
        let footer = root_as_footer(&footer).ok()?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            let (metadata, _) = self.metadata(block.offset())?;
            let message = root_as_message(&metadata).ok()?;
            let body = block.offset().checked_add(block.metaDataLength().into())?;
            self.holds(block.offset(), block.metaDataLength().into())?;
            self.batch(message, body, block.bodyLength())?;
        }
        Some(())
    }

    fn stream(&mut self) -> Option<()> {
        let mut at = 0;
        while at < self.len {
            let (metadata, body) = self.metadata(at)?;
            if metadata.is_empty() {
                return (body == self.len).then_some(());
            }
            let message = root_as_message(&metadata).ok()?;
            match message.header_type() {
                MessageHeader::Schema => self.holds(body, message.bodyLength())?,
                _ => self.batch(message, body, message.bodyLength())?,
            }
            at = body + message.bodyLength();
        }
        Some(())
    }

    /// Of the message that starts `at`, with the position that follows it.
    fn metadata(&mut self, at: i64) -> Option<(Vec<u8>, i64)> {
        let at = if i32::from_le_bytes(self.array(at)?) == CONTINUATION { at + 4 } else { at };
        let len = i32::from_le_bytes(self.array(at)?).into();
        Some((self.bytes(at + 4, len)?, at + 4 + len))
    }

    fn batch(&mut self, message: Message<'_>, body: i64, body_len: i64) -> Option<()> {
        self.holds(body, body_len)?;
        let dictionary = || message.header_as_dictionary_batch()?.data();
        let batch = message.header_as_record_batch().or_else(dictionary)?;
        // A query that reads no column would take this length unchecked.
        let first_column = batch.nodes()?.iter().next();
        first_column.is_none_or(|column| column.length() == batch.length()).then_some(())?;
        for buffer in batch.buffers()?.iter().filter(|buffer| buffer.length() != 0) {
            lies_within(buffer.offset(), buffer.length(), body_len)?;
            if batch.compression().is_some() {
                // The reader compares this with the true length, once it has had the memory.
                let claimed = i64::from_le_bytes(self.array(body + buffer.offset())?);
                let mut room = Vec::<u8>::new();
                room.try_reserve_exact(claimed.max(0) as usize).ok()?;
                // An allocation that nothing uses may be optimised away.
                std::hint::black_box(room);
            }
        }
        Some(())
    }

    fn holds(&self, at: i64, len: i64) -> Option<()> {
        lies_within(at, len, self.len)
    }

    fn array<const N: usize>(&mut self, at: i64) -> Option<[u8; N]> {
        self.bytes(at, N as i64)?.try_into().ok()
    }

    fn bytes(&mut self, at: i64, len: i64) -> Option<Vec<u8>> {
        self.holds(at, len)?;
        let mut bytes = vec![0; len as usize];
        self.file.seek(SeekFrom::Start(at as u64)).ok()?;
        self.file.read_exact(&mut bytes).ok().map(|()| bytes)
    }
}

fn lies_within(at: i64, len: i64, room: i64) -> Option<()> {
    (at >= 0 && len >= 0 && at.checked_add(len)? <= room).then_some(())
}
