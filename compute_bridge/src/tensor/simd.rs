//! Code for the widest vector instructions that this processor has.

/// Compiles `work`, which must be `#[inline(always)]`, for each level of SIMD, and runs the best.
///
/// A closure that is handed straight to pulp is not known to be `FnOnce`. It is then called through a
/// shim that may stay out of line, and so gets only the baseline's instructions.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}
