//! A line of SQL with a mark under one place in it.

use datafusion::common::Span;
use unicode_width::UnicodeWidthStr;

use crate::printable::printable;

/// Of a long line, this many characters are shown on each side of the place.
const CONTEXT: usize = 50;

pub(crate) fn excerpt(sql: &str, Span { start, end }: Span) -> Option<String> {
    let line = sql.split('\n').nth(usize::try_from(start.line).ok()?.checked_sub(1)?)?;
    let letters = Some(Vec::from_iter(line.trim_end().chars())).filter(|it| !it.is_empty())?;
    let first = usize::try_from(start.column).ok()?.checked_sub(1)?.min(letters.len());
    let last =
        if end.line == start.line { end.column.saturating_sub(1) as usize } else { usize::MAX };
    let last = last.clamp(first, letters.len().min(first + CONTEXT));

    let from = first.saturating_sub(CONTEXT);
    let to = letters.len().min(last + CONTEXT);
    let shown = |part: &[char]| printable(&String::from_iter(part).replace('\t', " "));
    let cut = |is_cut| if is_cut { "…" } else { "" };
    let before = format!("line {}: {}{}", start.line, cut(from > 0), shown(&letters[from..first]));
    let (place, after) = (shown(&letters[first..last]), shown(&letters[last..to]));
    let (indent, mark) = (" ".repeat(before.width()), "^".repeat(place.width().max(1)));
    Some(format!("{before}{place}{after}{}\n{indent}{mark}", cut(to < letters.len())))
}
