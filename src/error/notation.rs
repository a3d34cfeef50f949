//! Finds what Rust's `Debug` or Arrow has printed in a message, and puts it in the terms of SQL.

use datafusion::arrow::datatypes::DataType;
use query::sql_name;

/// `message`, with SQL's names for types and a few words for each structure. What stands in quotes
/// is the user's own, and stays.
pub(super) fn in_sql_terms(message: &str) -> String {
    let (mut plain, mut rest) = (String::new(), message);
    while let Some(first) = rest.chars().next() {
        let starts_word = plain.chars().next_back().is_none_or(|last| " ([,\n\t".contains(last));
        let (taken, put) = match first {
            '\'' | '"' if starts_word => (quotation(rest).unwrap_or(&rest[..1]), None),
            'A'..='Z' if starts_word => term(rest),
            _ => (&rest[..first.len_utf8()], None),
        };
        plain.push_str(put.as_deref().unwrap_or(taken));
        rest = &rest[taken.len()..];
    }
    plain
}

/// The name that `text` starts with, or all that it heads and what to put for that.
fn term(text: &str) -> (&str, Option<String>) {
    let (name, after) = text.split_at(name_length(text));
    let Some(body) = brackets(after) else {
        let ends_word = after.chars().next().is_none_or(|next| " ),;:]\n".contains(next))
            || after == "."
            || after.starts_with(". ");
        // Null and Binary are English too.
        let is_coined = name.contains(|letter: char| letter.is_ascii_digit());
        return (name, type_name(name).filter(|_| is_coined && ends_word));
    };
    let whole = &text[..name.len() + body.len()];
    let inside = &body.trim_start()[1..body.trim_start().len() - 1];
    let put = if let Some(name) = type_name(whole).filter(|name| name != whole) {
        name
    } else if name != "Null" && type_name(name).is_some() || name == "Some" {
        in_sql_terms(inside).replace('"', "'")
    } else if name.ends_with("Error") && inside.starts_with('"') {
        inside.trim_matches('"').into()
    } else if is_structure(whole) {
        in_words(name, inside)
    } else {
        return (name, None);
    };
    (whole, Some(put))
}

fn name_length(text: &str) -> usize {
    text.find(|letter: char| !letter.is_ascii_alphanumeric()).unwrap_or(text.len())
}

fn type_name(text: &str) -> Option<String> {
    // Arrow's parser is recursive.
    let is_shallow = text.matches('(').count() <= 64;
    Some(sql_name(&is_shallow.then(|| text.parse::<DataType>().ok())??))
}

/// Whether `text` has a `{ field: ` or a `Some(`, which SQL has not.
fn is_structure(text: &str) -> bool {
    let names_field = |after: &str| {
        after.trim_start_matches(|it: char| it.is_ascii_lowercase() || it == '_').starts_with(": ")
    };
    text.split(" { ").skip(1).any(names_field) || text.contains("Some(")
}

/// The name of a column or an identifier, or else the structure's own name in lower case.
fn in_words(name: &str, inside: &str) -> String {
    let field = match name {
        "Column" | "Field" => inside.split_once("name: "),
        "Identifier" | "Ident" => inside.split_once("value: "),
        _ => None,
    };
    if let Some(named) = field.and_then(|(_, value)| quotation(value)) {
        return named.into();
    }
    let mut words = String::new();
    for (at, letter) in name.char_indices() {
        let follows_lower = name[..at].ends_with(|it: char| it.is_ascii_lowercase());
        words.extend((follows_lower && letter.is_ascii_uppercase()).then_some(' '));
        words.push(letter.to_ascii_lowercase());
    }
    words
}

/// The `(…)` or ` {…}` that `text` starts with.
fn brackets(text: &str) -> Option<&str> {
    if !(text.starts_with('(') || text.starts_with(" {")) {
        return None;
    }
    let (mut depth, mut at) = (0, 0);
    while let Some(letter) = text[at..].chars().next() {
        at += match letter {
            '\'' if text[at..].starts_with(r#"'"'"#) => 3,
            '"' => quotation(&text[at..])?.len(),
            _ => letter.len_utf8(),
        };
        match letter {
            '(' | '{' => depth += 1,
            ')' | '}' if depth == 1 => return Some(&text[..at]),
            ')' | '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The quoted text that `text` starts with, and its quotes.
fn quotation(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|first| "'\"".contains(*first))?;
    let mut ends = text.match_indices(quote).skip(1).map(|(at, _)| at);
    ends.find(|&at| !text[..at].ends_with('\\')).map(|at| &text[..=at])
}
