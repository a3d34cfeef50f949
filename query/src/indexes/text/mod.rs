//! The text index. Each part is a sparse matrix, with a row for each term and a column for each of some consecutive texts.

mod words;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use core_db::{Chunk, Part, Store, value_bytes};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, UInt32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

pub(crate) use self::words::{LANGUAGES, Language, words};
use super::{Builder, numbers};
use crate::types::OrFail;

/// The text of one part, or less under a memory limit. Each is built, and later scored, by one thread.
const PART_BYTES: usize = 8 << 20;
/// What building a part holds for each byte of ordinary text.
const BUILDING_BYTES: usize = 8;
/// What it holds for a distinct word, beside its letters, and for an entry.
const WORD_BYTES: usize = 128;
const ENTRY_BYTES: usize = 24;
const RESERVED_AT_ONCE: usize = 1 << 16;
/// The length of a text that is NULL.
pub(crate) const NO_TEXT: u32 = u32::MAX;

/// A part, as it is read.
pub(crate) struct Postings<'a> {
    /// In order.
    terms: &'a LargeStringArray,
    /// The first entry of each term, and then the number of entries.
    starts: &'a [u32],
    /// For each entry its text, which rises within a term, and how often that has the term.
    texts: &'a [u32],
    counts: &'a [u32],
    /// How many terms each text has.
    pub lengths: &'a [u32],
}

impl<'a> Postings<'a> {
    pub fn of(part: &'a Part) -> Result<Self> {
        let array = |at| numbers::<UInt32Type>(part, at);
        let (starts, texts, counts, lengths) = (array(1)?, array(2)?, array(3)?, array(4)?);
        let terms = part.chunks()[0].values().or_fail()?.as_string_opt();
        let terms =
            terms.ok_or_else(|| exec_datafusion_err!("an index lacks its terms; DROP it"))?;
        Ok(Self { terms, starts, texts, counts, lengths })
    }

    /// Those among `texts` that have `term`, and how often.
    pub fn of_term(&self, term: &str, texts: &Range<usize>) -> (&'a [u32], &'a [u32]) {
        let (mut low, mut high) = (0, self.terms.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.terms.value(middle) < term { low = middle + 1 } else { high = middle }
        }
        if low == self.terms.len() || self.terms.value(low) != term {
            return (&[], &[]);
        }
        let (start, end) = (self.starts[low] as usize, self.starts[low + 1] as usize);
        let before = |text: usize| {
            start + self.texts[start..end].partition_point(|&it| (it as usize) < text)
        };
        let own = before(texts.start)..before(texts.end);
        (&self.texts[own.clone()], &self.counts[own])
    }
}

pub(super) fn parts(builder: Builder<'_>, language: Language, chunk: &Chunk) -> Result<Vec<Part>> {
    parts_of_texts(builder, language, chunk.values().or_fail()?)
}

/// Each part takes the texts after those of the one before.
pub(crate) fn parts_of_texts(
    builder: Builder<'_>,
    language: Language,
    texts: &ArrayRef,
) -> Result<Vec<Part>> {
    let Builder { engine, kernels, store } = builder;
    let per_byte = BUILDING_BYTES * engine.bridge.threads();
    let most_bytes = (engine.memory.share(PART_BYTES * per_byte) / per_byte).max(1);
    let pieces = compute_bridge::steps(
        texts.len(),
        texts.len().div_ceil(value_bytes(texts).div_ceil(most_bytes).max(1)).max(1),
    );
    let build = |rows: Range<usize>| {
        kernels.check_cancelled()?;
        let texts = cast(&texts.slice(rows.start, rows.len()), &DataType::Utf8View)?;
        part(
            store,
            &engine.memory.reserve("a text index", 0)?,
            language,
            texts.as_string_view().iter(),
        )
    };
    let pieces = Vec::from_iter(pieces);
    engine.in_parallel(|| pieces.into_par_iter().map(build).collect())
}

fn part<'t>(
    store: &Store,
    memory: &MemoryReservation,
    language: Language,
    texts: impl Iterator<Item = Option<&'t str>>,
) -> Result<Part> {
    // Each distinct word is stemmed once.
    let (mut of_word, mut of_term) =
        (HashMap::<&str, Option<usize>>::new(), HashMap::<String, usize>::new());
    let (mut postings, mut lengths) = (Vec::<Vec<(u32, u32)>>::new(), Vec::new());
    let mut held = 0;
    for (number, text) in (0..).zip(texts) {
        let mut length = 0;
        for word in text.into_iter().flat_map(words) {
            let next = of_term.len();
            if held > memory.size() {
                memory.try_resize(held + RESERVED_AT_ONCE)?;
            }
            let term = of_word.entry(word).or_insert_with(|| {
                held += WORD_BYTES + word.len();
                Some(*of_term.entry(language.term(word)?).or_insert(next))
            });
            let Some(term) = *term else { continue };
            postings.resize_with(of_term.len(), Vec::new);
            match postings[term].last_mut() {
                Some((last, count)) if *last == number => *count += 1,
                _ => {
                    postings[term].push((number, 1));
                    held += ENTRY_BYTES;
                }
            }
            length += 1;
        }
        lengths.push(text.map_or(NO_TEXT, |_| length));
    }
    let mut terms = Vec::from_iter(of_term);
    terms.sort_unstable();
    let entries = || terms.iter().flat_map(|&(_, term)| &postings[term]);
    let mut starts = vec![0];
    terms
        .iter()
        .for_each(|&(_, term)| starts.push(starts[starts.len() - 1] + postings[term].len() as u32));
    let (rows, numbers) = (
        lengths.len(),
        [starts, entries().map(|it| it.0).collect(), entries().map(|it| it.1).collect(), lengths],
    );
    let terms: ArrayRef =
        Arc::new(LargeStringArray::from_iter_values(terms.iter().map(|(term, _)| term)));
    let arrays = [terms].into_iter().chain(numbers.map(|it| Arc::new(UInt32Array::from(it)) as _));
    store.part(rows, &Vec::from_iter(arrays)).or_fail()
}
