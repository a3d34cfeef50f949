//! Makes a table as narrow as a terminal.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A column is left out before it gets narrower than this. It holds any number or date.
const NARROWEST: usize = 24;
/// What stands beside each cell: a bar and two spaces.
const FRAME: usize = 3;

/// Cuts the widest cells short and, if that is not enough, puts `…` for the columns in the middle.
/// Gives the number of columns that are left.
pub(crate) fn fit(rows: &mut [Vec<String>], width: usize) -> usize {
    let widest = |at: usize| rows.iter().flat_map(|row| row[at].lines()).map(str::width).max();
    let count = rows.first().map_or(0, Vec::len);
    let widths = Vec::from_iter((0..count).map(|at| widest(at).unwrap_or(0)));
    // The first and the last columns stay longest.
    let hidden = |shown: usize| shown.div_ceil(2)..count - shown / 2;
    let needs = |shown: usize, most: usize| {
        let kept = widths[..hidden(shown).start].iter().chain(&widths[hidden(shown).end..]);
        let gap = if shown < count { 1 + FRAME } else { 0 };
        1 + gap + kept.map(|&own| own.min(most) + FRAME).sum::<usize>()
    };
    let shown = (2..=count.min(width)).rev().find(|&it| needs(it, NARROWEST) <= width);
    let shown = shown.unwrap_or(count.min(1));
    let most = (1..=width).rev().find(|&most| needs(shown, most) <= width).unwrap_or(1);
    for row in rows {
        if shown < count {
            row.splice(hidden(shown), ["…".into()]);
        }
        for cell in row {
            *cell = Vec::from_iter(cell.lines().map(|line| cut(line, most))).join("\n");
        }
    }
    shown
}

fn cut(line: &str, width: usize) -> String {
    if line.width() <= width {
        return line.into();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < width
    };
    line.chars().take_while(fits).chain(['…']).collect()
}
