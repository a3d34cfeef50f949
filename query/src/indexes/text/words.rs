//! From text to terms: Unicode's words in lower case, without stop words, as Snowball stems them.

use std::str::FromStr;

use datafusion::common::{DataFusionError, plan_datafusion_err};
use rust_stemmers::{Algorithm, Stemmer};
use unicode_segmentation::UnicodeSegmentation;

pub(crate) const LANGUAGES: [(&str, Language); 19] = {
    use Algorithm::*;
    const fn of(name: &'static str, algorithm: Algorithm) -> (&'static str, Language) {
        (name, Language(Some(algorithm)))
    }
    [
        of("english", English),
        ("none", Language(None)),
        of("arabic", Arabic),
        of("danish", Danish),
        of("dutch", Dutch),
        of("finnish", Finnish),
        of("french", French),
        of("german", German),
        of("greek", Greek),
        of("hungarian", Hungarian),
        of("italian", Italian),
        of("norwegian", Norwegian),
        of("portuguese", Portuguese),
        of("romanian", Romanian),
        of("russian", Russian),
        of("spanish", Spanish),
        of("swedish", Swedish),
        of("tamil", Tamil),
        of("turkish", Turkish),
    ]
};

/// Lucene's, in order.
const ENGLISH_STOP_WORDS: [&str; 33] = [
    "a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it",
    "no", "not", "of", "on", "or", "such", "that", "the", "their", "then", "there", "these",
    "they", "this", "to", "was", "will", "with",
];
/// A longer run of letters is data, which a stemmer would take long over.
const LONGEST_STEMMED_BYTES: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Language(Option<Algorithm>);

impl FromStr for Language {
    type Err = DataFusionError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found =
            LANGUAGES.iter().find(|(known, _)| *known == name).map(|&(_, language)| language);
        found.ok_or_else(|| plan_datafusion_err!("an index has the unknown language {name:?}"))
    }
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.unicode_words()
}

impl Language {
    /// `None` for a stop word.
    pub fn term(self, word: &str) -> Option<String> {
        let word = word.to_lowercase().replace('’', "'");
        match self.0 {
            Some(Algorithm::English) if ENGLISH_STOP_WORDS.binary_search(&&*word).is_ok() => None,
            Some(algorithm) if word.len() <= LONGEST_STEMMED_BYTES => {
                Some(Stemmer::create(algorithm).stem(&word).into_owned())
            }
            _ => Some(word),
        }
    }
}
