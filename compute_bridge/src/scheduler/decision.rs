use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

use crate::backend::{Device, Phases};
use crate::tensor::Dtype;

/// The record of one operation: where it ran, why, and what it cost.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Counts operations from 1, in the order in which they finished.
    pub id: u64,
    /// The operation, such as `gemm` or `spmm`.
    #[serde(deserialize_with = "interned")]
    pub op: Word,
    /// The sizes of the operands, in words.
    pub shape: String,
    /// The type of the arithmetic.
    pub dtype: Dtype,
    /// The device that produced the result.
    pub device: Device,
    /// The kernel that produced the result.
    #[serde(deserialize_with = "interned")]
    pub kernel: Word,
    /// Why this device won, or why the other lost or failed.
    pub reason: String,
    /// The expected time, once similar work has been measured on this device.
    pub predicted: Option<Duration>,
    /// The time from the call to its result.
    pub actual: Duration,
    /// Where that time went. The rest was mostly spent opening the device or waiting for it.
    pub phases: Phases,
    /// The energy that the whole device used meanwhile, where a sensor tells.
    pub joules: Option<f64>,
    /// The address of the worker that ran it, unless this process did.
    pub worker: Option<String>,
}

/// Spelled out, serde would want to borrow it from its input.
type Word = &'static str;

/// The names of operations and kernels are few, so each is kept for good.
fn interned<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    static WORDS: Mutex<BTreeSet<Word>> = Mutex::new(BTreeSet::new());
    let (text, mut words) = (String::deserialize(deserializer)?, WORDS.lock());
    let word = words.get(&*text).copied().unwrap_or_else(|| text.leak());
    words.insert(word);
    Ok(word)
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, shape, dtype, device, kernel, reason, predicted, actual, .. } = self;
        let predicted = predicted.map_or("none".into(), |time| format!("{time:.2?}"));
        write!(
            f,
            "{op} of {shape}: device={device}, kernel={kernel}, dtype={dtype}, predicted={predicted}, actual={actual:.2?}, reason={reason}"
        )?;
        self.worker.iter().try_for_each(|worker| write!(f, ", worker={worker}"))
    }
}
