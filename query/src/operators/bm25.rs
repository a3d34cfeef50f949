//! Runs `bm25`: the product of a query's weighted terms and the sparse matrix of the texts.
//!
//! A text index has that matrix ready. Without one it is built, and kept while the table stands.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use core_db::{Method, Part, Store, row_bytes};
use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt32Array};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use rayon::prelude::*;
use serde::Serialize;

use super::arguments::Arguments;
use super::{AttachedLineage, Batches, Operator, Task};
use crate::exprs::{BoundExpr, RowSelection};
use crate::functions::table_functions::Function;
use crate::indexes::Builder;
use crate::indexes::text::{self, LANGUAGES, Language, NO_TEXT, Postings, words};
use crate::sources::{InputRows, SegmentScanExec};
use crate::types::take;

/// Texts that no index covers are gathered into runs of about this size before they get parts.
const GATHERED_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize)]
pub(crate) struct Bm25Spec {
    pub scalars: Vec<(String, BoundExpr)>,
    pub lineage: AttachedLineage,
}

/// Consecutive texts of one part.
struct Piece {
    part: Part,
    texts: Range<usize>,
    ids: ArrayRef,
    /// Which of them are in the relation, unless all are.
    members: Option<Vec<bool>>,
}

/// The relation's texts.
#[derive(Default)]
struct Corpus {
    pieces: Vec<Piece>,
    /// The number of those that are not NULL, and of their terms.
    texts: usize,
    terms: usize,
}

impl Piece {
    fn has(&self, text: usize) -> bool {
        self.members.as_ref().is_none_or(|members| members[text - self.texts.start])
    }
}

impl Operator for Bm25Spec {
    fn takes_rows_in_any_order(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let rows = async move {
            let arguments = Arguments::new(Function::Bm25, &self.scalars)?;
            let language = arguments.choice("language", &LANGUAGES)?;
            let (k1, b) = (arguments.number("k1", 1.2)?, arguments.number("b", 0.75)?);
            if b > 1.0 {
                return Err(arguments.function.misuse(format!("b must be from 0 to 1, not {b}")));
            }
            let mut terms = BTreeMap::<String, f64>::new();
            words(&arguments.text("query")?)
                .filter_map(|word| language.term(word))
                .for_each(|term| *terms.entry(term).or_default() += 1.0);
            let key = task.cache_key(&self.lineage, format!("{language:?}"));
            let corpus = match task.find_kept(&key) {
                Some(kept) => kept,
                None => {
                    let (corpus, memory) = Corpus::read(&task, language).await?;
                    task.keep(key, corpus, memory)
                }
            };
            let batches = task.compute(move |task| {
                task.engine.in_parallel(|| corpus.scores(task, &terms, [k1, b]))
            });
            Ok(stream::iter(batches.await?).map(Ok))
        };
        rows.try_flatten_stream().boxed()
    }
}

impl Corpus {
    async fn read(task: &Arc<Task>, language: Language) -> Result<(Self, MemoryReservation)> {
        let (mut input, mut read) =
            (task.read(0).await?.fuse(), (Self::default(), task.engine.memory.open_account()));
        while !input.is_done() {
            let (mut share, mut bytes) = (Vec::new(), 0);
            while bytes < task.engine.memory.share(GATHERED_BYTES)
                && let Some(rows) = input.try_next().await?
            {
                bytes += row_bytes(&rows.selection.batch);
                share.push(rows);
            }
            let add = move |task: &Task| {
                let pieces = |rows| pieces_of(task, language, rows, &read.1);
                let pieces: Vec<_> =
                    task.engine.in_parallel(|| share.par_iter().map(pieces).collect())?;
                pieces.into_iter().flatten().try_for_each(|piece| read.0.add(piece))?;
                Ok(read)
            };
            read = task.compute(add).await?;
        }
        Ok(read)
    }

    fn add(&mut self, piece: Piece) -> Result<()> {
        let lengths = Postings::of(&piece.part)?.lengths;
        for length in piece
            .texts
            .clone()
            .filter(|&it| piece.has(it))
            .map(|it| lengths[it])
            .filter(|&it| it != NO_TEXT)
        {
            (self.texts, self.terms) = (self.texts + 1, self.terms + length as usize);
        }
        self.pieces.push(piece);
        Ok(())
    }

    /// `terms` has how often the query names each. Runs on the current rayon pool.
    fn scores(
        &self,
        task: &Task,
        terms: &BTreeMap<String, f64>,
        [k1, b]: [f64; 2],
    ) -> Result<Vec<RecordBatch>> {
        let postings =
            self.pieces.iter().map(|it| Postings::of(&it.part)).collect::<Result<Vec<_>>>()?;
        let pieces = || self.pieces.par_iter().zip(&postings);
        let weight = |(term, repeats): (&String, &f64)| {
            let count = |(piece, postings): (&Piece, &Postings<'_>)| {
                let (texts, _) = postings.of_term(term, &piece.texts);
                piece.members.as_ref().map_or(texts.len(), |_| {
                    texts.iter().filter(|&&it| piece.has(it as usize)).count()
                })
            };
            let holders = pieces().map(count).sum::<usize>() as f64;
            repeats * ((self.texts as f64 - holders + 0.5) / (holders + 0.5)).ln_1p()
        };
        let weights: Vec<f64> = Vec::from_iter(terms).into_par_iter().map(weight).collect();
        let (base, per_term) = (k1 * (1.0 - b), k1 * b * self.texts as f64 / self.terms as f64);
        let batch = |(piece, postings): (&Piece, &Postings<'_>)| {
            task.kernels.check_cancelled()?;
            let (mut sums, mut matches) = (vec![None::<f64>; piece.texts.len()], Vec::new());
            for (term, weight) in terms.keys().zip(&weights) {
                let (texts, counts) = postings.of_term(term, &piece.texts);
                for (&text, &count) in
                    texts.iter().zip(counts).filter(|(text, _)| piece.has(**text as usize))
                {
                    let (row, count) = (text as usize - piece.texts.start, f64::from(count));
                    let sum = sums[row].get_or_insert_with(|| {
                        matches.push(row as u32);
                        0.0
                    });
                    *sum += weight * count
                        / (count + base + per_term * f64::from(postings.lengths[text as usize]));
                }
            }
            let scores = Float64Array::from_iter_values(
                matches.iter().filter_map(|&row| sums[row as usize]),
            );
            let ids = take(&piece.ids, &UInt32Array::from(matches))?;
            Ok(RecordBatch::try_new(task.schema.clone(), vec![ids, Arc::new(scores)])?)
        };
        pieces().map(batch).collect()
    }
}

/// What is not stored is added to `memory`.
fn pieces_of(
    task: &Task,
    language: Language,
    rows: &InputRows,
    memory: &MemoryReservation,
) -> Result<Vec<Piece>> {
    let (mut selection, mut first) = (rows.selection.clone(), rows.first_row);
    let mut parts = stored_parts(task, language, rows);
    if parts.is_empty() {
        (selection, first) = (RowSelection::all(selection.gather(selection.batch.schema())?), 0);
        let builder =
            Builder { engine: &task.engine, kernels: &task.kernels, store: &Store::default() };
        parts = text::parts_of_texts(builder, language, selection.batch.column(1))?;
        let bytes = parts.iter().flat_map(|part| part.chunks()).map(|chunk| chunk.bytes());
        memory.try_grow(bytes.sum::<usize>() + core_db::value_bytes(selection.batch.column(0)))?;
    }
    let members = selection.rows.as_ref().map(|own| {
        let mut members = vec![false; selection.batch.num_rows()];
        own.values().iter().for_each(|&row| members[row as usize] = true);
        members
    });
    memory.try_grow(members.as_ref().map_or(0, Vec::len))?;
    let mut end = 0;
    let piece = |part: Part| {
        let start = end;
        end += part.rows();
        let own = start.max(first)..(start + part.rows()).min(first + selection.batch.num_rows());
        (!own.is_empty()).then(|| Piece {
            part,
            texts: own.start - start..own.end - start,
            ids: selection.batch.column(0).slice(own.start - first, own.len()),
            members: members.as_ref().map(|it| it[own.start - first..own.end - first].to_vec()),
        })
    };
    Ok(parts.into_iter().filter_map(piece).collect())
}

/// Those of the chunk that holds the texts, if an index in `language` has any.
fn stored_parts(task: &Task, language: Language, rows: &InputRows) -> Vec<Part> {
    let (scan, execution) =
        (task.inputs[0].downcast_ref::<SegmentScanExec>(), task.kernels.slot.get());
    let table = scan.and_then(|scan| execution.snapshot.table(&scan.table()));
    let suits = |method: &Method| matches!(method, Method::Text { language: own } if own.parse().is_ok_and(|it| language == it));
    let indexes =
        table.iter().flat_map(|table| &table.indexes).filter(|it| suits(&it.definition.method));
    let mut parts = indexes.filter_map(|index| Some(index.parts_of(rows.chunk(1)?)));
    parts.find(|parts| !parts.is_empty()).unwrap_or_default().to_vec()
}
