//! Habits from DuckDB that the parser would misread or refuse, put in tokens that it does read.

mod from_first;
mod json_arrows;
mod struct_types;
mod using_sample;

use datafusion::common::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub(super) use self::json_arrows::JSON_ARROW;
pub(super) use self::using_sample::USING_SAMPLE;
use super::is_code;
use crate::exprs::syntax::is_word;

pub(super) fn respell(
    tokens: &mut Vec<TokenWithSpan>,
    takes_lambda: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let (code, mut edits) = (Code::of(tokens), Vec::new());
    from_first::add_select_lists(&code, &mut edits);
    json_arrows::tell_from_lambdas(&code, takes_lambda, &mut edits);
    struct_types::use_angle_brackets(&code, &mut edits);
    using_sample::move_after_from(&code, &mut edits)?;
    using_sample::spell_out_tablesamples(&code, &mut edits);
    if edits.is_empty() {
        return Ok(());
    }
    let mut edits = Vec::from_iter(edits.into_iter().map(|(at, it)| (code.places[at], it)));
    edits.sort_by_key(|(place, _)| *place);
    let mut edits = edits.into_iter().peekable();
    for (place, token) in std::mem::take(tokens).into_iter().enumerate() {
        let mut stays = true;
        while let Some((_, edit)) = edits.next_if(|(at, _)| *at == place) {
            stays &= matches!(edit, Edit::PutBefore(_));
            let (Edit::PutBefore(new) | Edit::Replace(new)) = edit;
            tokens.extend(new.into_iter().map(|new| TokenWithSpan::new(new, token.span)));
        }
        tokens.extend(stays.then_some(token));
    }
    Ok(())
}

enum Edit {
    PutBefore(Vec<Token>),
    Replace(Vec<Token>),
}

/// Each with its position in the [`Code`].
type Edits = Vec<(usize, Edit)>;

/// The tokens that are no white space, and the brackets around them.
struct Code<'a> {
    tokens: &'a [TokenWithSpan],
    places: Vec<usize>,
    /// For each, the innermost bracket that is open before it.
    openers: Vec<Option<usize>>,
}

impl<'a> Code<'a> {
    fn of(tokens: &'a [TokenWithSpan]) -> Self {
        let places = Vec::from_iter((0..tokens.len()).filter(|&place| is_code(&tokens[place])));
        let mut open = Vec::new();
        let opener = |(at, &place): (usize, &usize)| {
            let innermost = open.last().copied();
            match tokens[place].token {
                Token::LParen | Token::LBracket | Token::LBrace => open.push(at),
                Token::RParen | Token::RBracket | Token::RBrace => drop(open.pop()),
                _ => {}
            }
            innermost
        };
        Self { tokens, openers: places.iter().enumerate().map(opener).collect(), places }
    }

    fn positions(&self) -> std::ops::Range<usize> {
        0..self.places.len()
    }

    /// Before the start, as after the end, there is EOF.
    fn token(&self, at: usize) -> &Token {
        self.places.get(at).map_or(&Token::EOF, |&place| &self.tokens[place].token)
    }

    fn is(&self, at: usize, words: &[&str]) -> bool {
        let token = self.places.get(at).map(|&place| &self.tokens[place]);
        token.is_some_and(|token| words.iter().any(|word| is_word(token, word)))
    }

    /// [`is`](Self::is), unless the word is a name there.
    fn is_keyword(&self, at: usize, words: &[&str]) -> bool {
        let before = at.wrapping_sub(1);
        self.is(at, words) && *self.token(before) != Token::Period
    }

    /// The positions before `at` that have no more brackets around them, from the nearest.
    fn level_before(&self, at: usize) -> impl Iterator<Item = usize> {
        let (opener, start) = (self.openers[at], self.openers[at].map_or(0, |it| it + 1));
        (start..at).rev().filter(move |&other| self.openers[other] == opener)
    }

    /// Likewise those after it.
    fn level_after(&self, at: usize) -> impl Iterator<Item = usize> {
        let opener = self.openers[at];
        let within =
            (at + 1..self.places.len()).take_while(move |&other| self.openers[other] >= opener);
        within.filter(move |&other| self.openers[other] == opener)
    }
}
