//! What tuning found.

use std::path::PathBuf;

use serde::Serialize;

use super::{Roofline, Timing};
use crate::backend::Adapter;
use crate::tensor::Dtype;

/// The outcome of trying every built-in kernel.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Tuning {
    /// The GPU that they ran on.
    pub adapter: Adapter,
    /// Its ceilings.
    pub roofline: Roofline,
    /// One for each operation, precision, family of shapes and size.
    pub contests: Vec<Contest>,
    /// The kernels that were not right on this GPU.
    pub refusals: Vec<Refusal>,
    /// Where the winners are kept.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

/// The times of the correct kernels for one call.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Contest {
    /// The operation.
    pub op: &'static str,
    /// The kind of shape or of skew.
    pub family: &'static str,
    /// The precision.
    pub dtype: Dtype,
    /// The sizes of the operands.
    pub shape: String,
    /// As curves have it.
    #[serde(skip)]
    pub(super) size: f64,
    /// The kernel that an untuned machine uses.
    pub usual: &'static str,
    /// The winner comes first. It is the usual kernel unless another was clearly faster.
    pub timings: Vec<Timing>,
}

/// A kernel that was never timed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// Its name.
    pub kernel: &'static str,
    /// The precision in which it failed.
    pub dtype: Dtype,
    /// How it failed.
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// What became of a shader.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It was right on every shape.
    Correct {
        /// The ceilings that the shares refer to.
        roofline: Roofline,
        /// Its times beside the built-in kernel's.
        timings: Vec<Contest>,
    },
    /// It is not valid WGSL, or not for the template's bindings or for this device.
    DoesNotCompile {
        /// The compiler's.
        message: String,
    },
    /// It gave a wrong result, or none.
    Wrong {
        /// What was wrong, in words.
        message: String,
        /// `None` if it gave no result.
        first_wrong: Option<Mismatch>,
    },
}

/// The first element of a result that is out of tolerance.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The sizes of the operands.
    pub shape: String,
    /// Counted from 0.
    pub row: usize,
    /// Counted from 0.
    pub column: usize,
    /// The CPU's value.
    pub expected: f64,
    /// NaN where nothing was written.
    pub found: f64,
    /// How far they may differ.
    pub tolerance: f64,
}

impl From<Mismatch> for Verdict {
    fn from(mismatch: Mismatch) -> Self {
        let Mismatch { shape, row, column, expected, found, tolerance } = &mismatch;
        let hint = if found.is_nan() { "; an element that is never written stays NaN" } else { "" };
        Self::Wrong {
            message: format!(
                "for {shape}, row {row}, column {column} is {found}, not {expected} ± {tolerance:.1e}{hint}"
            ),
            first_wrong: Some(mismatch),
        }
    }
}
