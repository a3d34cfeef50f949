//! Text that cannot command a terminal.

fn is_command(character: char) -> bool {
    let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders_text || (character.is_control() && character != '\n')
}

fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_command(character) {
            true => shown += &escape(character),
            false => shown.push(character),
        }
    }
    shown
}

/// `text` with its control characters spelled out.
pub fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().to_string())
}

/// `json` with its control characters as escapes, so that it parses to the same value.
pub(crate) fn printable_json(json: &str) -> String {
    escaped(json, |character| format!("\\u{:04x}", u32::from(character)))
}
