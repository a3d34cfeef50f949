//! Vectors and matrices as Python, NumPy, PyTorch and PostgreSQL print them.

use std::borrow::Cow;

use datafusion::arrow::datatypes::DataType;

/// A DOUBLE holds any integer of this many digits.
const EXACT_DIGITS: usize = 15;
pub(super) const ABRIDGED: &str = "the file has lost most of this array, for which \"...\" stands; \
    save it as a list, with .tolist(), or in Parquet";

/// NumPy has printed only the ends of the array.
pub(super) struct Abridged;

enum Token<'a> {
    Open,
    Close,
    Word(&'a str),
}

/// `None` unless `cell` is in brackets, alone or as in `array([…], dtype=float32)`.
fn tokens(cell: &str) -> Option<impl Iterator<Item = Token<'_>>> {
    let call = ["array(", "tensor("].iter().find_map(|name| cell.strip_prefix(name));
    let mut rest = match call {
        Some(arguments) => &arguments[..=arguments.rfind(']')?],
        None => cell,
    };
    let is_gap = |byte: &u8| *byte == b',' || byte.is_ascii_whitespace();
    rest.starts_with(['[', '{']).then_some(std::iter::from_fn(move || {
        let gap = &rest[..rest.bytes().position(|byte| !is_gap(&byte))?];
        if gap.bytes().filter(|&byte| byte == b',').count() > 1 {
            rest = "";
            return Some(Token::Word(""));
        }
        rest = &rest[gap.len()..];
        let len = rest.bytes().position(|byte| is_gap(&byte) || b"[]{}".contains(&byte));
        let word;
        (word, rest) = rest.split_at(len.unwrap_or(rest.len()).max(1));
        Some(match word {
            "[" | "{" => Token::Open,
            "]" | "}" => Token::Close,
            "None" => Token::Word("null"),
            _ => Token::Word(unwrapped(word)),
        })
    }))
}

/// `np.float32(1.0)` as `1.0`.
fn unwrapped(word: &str) -> &str {
    let inside = word.strip_prefix("np.").and_then(|it| it.strip_suffix(')')?.split_once('('));
    inside.map_or(word, |(_, number)| number)
}

/// `cell` in the text form that a CAST reads, as far as it is a vector or a matrix.
pub(super) fn plain(cell: &str) -> Cow<'_, str> {
    let is_plain = |byte| matches!(byte, b'0'..=b'9' | b'[' | b']' | b',' | b'.' | b'-' | b'e');
    let Some(tokens) = tokens(cell).filter(|_| !cell.bytes().all(is_plain)) else {
        return cell.into();
    };
    let mut text = String::with_capacity(cell.len());
    for token in tokens {
        if !matches!(token, Token::Close) && !text.is_empty() && !text.ends_with('[') {
            text.push(',');
        }
        text.push_str(match token {
            Token::Open => "[",
            Token::Close => "]",
            Token::Word(word) => word,
        });
    }
    text.into()
}

/// A vector or a matrix of DOUBLE with the sizes of `cell`, or text.
pub(super) fn type_of(cell: &str) -> Result<DataType, Abridged> {
    let is_number = |word: &str| match word.parse::<f64>() {
        Ok(value) if value.is_infinite() => !word.contains(|it: char| it.is_ascii_digit()),
        Ok(_) => {
            let digits = word.trim_start_matches('-');
            let is_code =
                digits.len() > EXACT_DIGITS || digits.len() > 1 && digits.starts_with('0');
            !is_code || !digits.bytes().all(|byte| byte.is_ascii_digit())
        }
        Err(_) => word.eq_ignore_ascii_case("null"),
    };
    // How many numbers stand at the top, and in each row.
    let (mut depth, mut numbers, mut rows) = (0, 0, Vec::new());
    let (mut is_closed, mut is_abridged) = (false, false);
    for token in tokens(cell).into_iter().flatten() {
        match (token, depth, rows.last_mut()) {
            _ if is_closed => return Ok(DataType::Utf8),
            (Token::Open, 0, _) => depth = 1,
            (Token::Open, 1, _) if numbers == 0 => {
                depth = 2;
                rows.push(0);
            }
            (Token::Close, ..) => (depth, is_closed) = (depth - 1, depth == 1),
            (Token::Word("..."), ..) => is_abridged = true,
            (Token::Word(word), 1, None) if is_number(word) => numbers += 1,
            (Token::Word(word), 2, Some(len)) if is_number(word) => *len += 1,
            _ => return Ok(DataType::Utf8),
        }
    }
    let list = |item, size: Option<i32>| match size.filter(|&size| size > 0) {
        Some(size) => DataType::new_fixed_size_list(item, size, true),
        None => DataType::new_list(item, true),
    };
    Ok(match rows[..] {
        // `{}` is more often JSON, and `[...]` a cut in a quotation.
        [] if numbers == 0 && (cell.starts_with('{') || is_abridged) => DataType::Utf8,
        _ if !is_closed => DataType::Utf8,
        _ if is_abridged => return Err(Abridged),
        [] => list(DataType::Float64, Some(numbers)),
        [width, ..] if width > 0 && rows.iter().all(|&len| len == width) => {
            list(list(DataType::Float64, Some(width)), Some(rows.len() as i32))
        }
        _ => list(list(DataType::Float64, None), None),
    })
}
