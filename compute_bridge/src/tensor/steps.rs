use std::ops::Range;

/// Cuts `0..len` into consecutive ranges of at most `step`, which must not be 0.
pub fn steps(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Cuts `rows` into pieces of at most `step`, and also at each of `seams`.
pub(crate) fn tiles(
    rows: Range<usize>,
    step: usize,
    seams: impl Iterator<Item = usize>,
) -> Vec<Range<usize>> {
    let mut cuts =
        Vec::from_iter(seams.filter(|seam| rows.contains(seam)).chain([rows.start, rows.end]));
    cuts.sort_unstable();
    let between = |pair: &[usize]| {
        let start = pair[0];
        steps(pair[1] - start, step).map(move |piece| start + piece.start..start + piece.end)
    };
    cuts.windows(2).flat_map(between).collect()
}
