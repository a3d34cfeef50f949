//! The pool as the crates below see it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use compute_bridge::{Cancel, MemoryAccount, Reservation};
use core_db::Allowance;
use datafusion::arrow::error::ArrowError;

use super::HostMemory;
use crate::types::OrFail;

/// Earlier results may only be queued on their way out, so a kernel waits this long for room.
const PATIENCE: Duration = Duration::from_secs(2);
/// With less than this, memory is scarce even though no limit is set.
const AMPLE_BYTES: usize = 2 << 30;

#[derive(Debug)]
pub(crate) struct KernelResults(pub Arc<HostMemory>);

impl MemoryAccount for KernelResults {
    fn reserve(&self, bytes: usize) -> Result<Reservation, String> {
        let reservation = self.0.open_account();
        let started = Instant::now();
        while let Err(cause) = reservation.try_grow(bytes) {
            if bytes > self.0.limit() || started.elapsed() > PATIENCE {
                return Err(cause.message().into_owned());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Box::new(reservation))
    }

    fn is_limited(&self) -> bool {
        self.0.setting().is_some() || self.0.limit() < AMPLE_BYTES
    }
}

/// Rows on their way into a table are bounded by the size of a segment, and so are not reserved.
#[derive(Debug)]
pub(crate) struct WriteAllowance {
    pub memory: Arc<HostMemory>,
    pub cancel: Cancel,
}

impl Allowance for WriteAllowance {
    fn share(&self, bytes: usize) -> usize {
        self.memory.share(bytes)
    }

    fn permit(&self, bytes: usize) -> Result<(), ArrowError> {
        self.cancel.check().or_fail()?;
        Ok(self.memory.make_room("writing the table", bytes)?)
    }
}
