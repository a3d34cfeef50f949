//! Measures this machine: calibration fills the cost model, and the tuner picks each GPU kernel.

mod calibration;
mod keeping;
mod report;
mod roofline;
mod trial;
mod tuner;

pub use self::calibration::{Calibration, Crossover};
pub(crate) use self::calibration::{calibrate_all, calibrate_lazily};
pub use self::keeping::Kept;
pub use self::report::{Contest, Mismatch, Refusal, Tuning, Verdict};
pub(crate) use self::roofline::CEILINGS_WGSL;
pub use self::roofline::{Bound, Roofline, Timing};
pub(crate) use self::tuner::Tuner;
pub use self::tuner::template;
