//! The objects of a JSON file: one on each line, spread over lines, or as the items of an array.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

/// What Python writes bare, though JSON has no such numbers.
pub(super) const CONSTANTS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];

/// The length of what may stand between objects at the start of `bytes`.
pub(super) fn gap_len(bytes: &[u8], is_array: bool) -> usize {
    let is_gap = |byte: &&u8| {
        byte.is_ascii_whitespace() || b",;".contains(byte) || is_array && b"[]".contains(byte)
    };
    bytes.iter().take_while(is_gap).count()
}

/// The length of the object at the start of `bytes`, or of the line if it is none. Only `by_lines` can a
/// reader go on after an object that is never closed.
pub(super) fn record_len(bytes: &[u8], by_lines: bool) -> Option<usize> {
    if by_lines || !bytes.starts_with(b"{") {
        return memchr(b'\n', bytes);
    }
    let (mut depth, mut at) = (0usize, 0);
    loop {
        at += memchr::memchr3(b'{', b'}', b'"', &bytes[at..])?;
        match bytes[at] {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at + 1),
            b'}' => depth -= 1,
            _ => at += string_len(&bytes[at..])? - 1,
        }
        at += 1;
    }
}

/// With both of its quotes.
fn string_len(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// How many of `bytes` make up whole objects.
pub(super) fn whole_records(bytes: &[u8], is_array: bool, by_lines: bool) -> usize {
    let mut end = 0;
    loop {
        let start = end + gap_len(&bytes[end..], is_array);
        match record_len(&bytes[start..], by_lines) {
            Some(len) => end = start + len,
            None => return start,
        }
    }
}

/// `record` with quotes around its [`CONSTANTS`], as Arrow reads them.
pub(super) fn with_quoted_constants(record: &[u8]) -> Cow<'_, [u8]> {
    let (mut quoted, mut copied, mut at) = (Vec::new(), 0, 0);
    while let Some(found) = memchr::memchr3(b'"', b'N', b'I', &record[at..]) {
        at += found;
        if record[at] == b'"' {
            at += string_len(&record[at..]).unwrap_or(record.len() - at);
            continue;
        }
        let start = at - usize::from(record[..at].ends_with(b"-"));
        at += 1;
        if let Some(word) = CONSTANTS.iter().find(|it| record[start..].starts_with(it.as_bytes())) {
            quoted.extend([&record[copied..start], b"\"", word.as_bytes(), b"\""].concat());
            at = start + word.len();
            copied = at;
        }
    }
    if copied == 0 { record.into() } else { [&quoted, &record[copied..]].concat().into() }
}
