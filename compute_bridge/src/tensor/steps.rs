use std::ops::Range;

/// Cuts `0..len` into consecutive ranges of at most `step`, which must not be 0.
pub fn steps(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}
