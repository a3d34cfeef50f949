//! The IVF index. Its model is the centroids and the recall that was measured with them, and its parts are inverted lists.

mod recall;
mod vectors;

use std::sync::Arc;

use compute_bridge::{InvertedLists, Metric, StoredLists, steps};
use core_db::{Chunk, Index, IndexDefinition, Method, Part, Table};
use datafusion::arrow::array::{ArrayRef, Float32Array, UInt8Array, UInt32Array};
use datafusion::arrow::datatypes::{Float32Type, UInt8Type, UInt32Type};
use datafusion::common::{Result, plan_datafusion_err};

pub(crate) use self::recall::Curves;
use self::vectors::Vectors;
pub(crate) use self::vectors::prepared;
use super::kmeans::{Points, draw};
use super::{Builder, numbers};
use crate::types::OrFail;

pub(crate) const METRICS: [(&str, Metric); 3] =
    [("cosine", Metric::Cosine), ("l2", Metric::L2), ("inner_product", Metric::InnerProduct)];
pub(crate) const MOST_LISTS: usize = 1 << 16;
/// A smaller table is searched exactly.
const FEWEST_ROWS: usize = 1000;
/// It is trained again once the changes come to one row in this many.
const ROWS_PER_CHANGE: usize = 3;
const TRAINING_ROWS_PER_LIST: usize = 48;
const ITERATIONS: usize = 8;
/// The values of one part, or less under a memory limit.
const PART_BYTES: usize = 256 << 20;

/// The model of an index.
#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    pub metric: Metric,
    pub width: usize,
    pub centroids: &'a [f32],
    pub curves: Curves<'a>,
    /// The curves say nothing of a query that is more remote.
    pub most_remote: f32,
}

impl<'a> Model<'a> {
    /// `None` for another kind of index, or before it is trained.
    pub fn of(index: &'a Index) -> Result<Option<Self>> {
        let (Method::Ivf { metric, .. }, Some(model)) = (&index.definition.method, index.model())
        else {
            return Ok(None);
        };
        let (centroids, curves) =
            (numbers::<Float32Type>(model, 0)?, Curves(numbers::<Float32Type>(model, 1)?));
        Ok(Some(Self {
            metric: metric_called(metric)?,
            width: centroids.len() / model.rows(),
            centroids,
            curves,
            most_remote: numbers::<Float32Type>(model, 2)?.first().copied().unwrap_or(f32::MIN),
        }))
    }
}

fn metric_called(name: &str) -> Result<Metric> {
    let found = METRICS.iter().find(|(known, _)| *known == name).map(|&(_, metric)| metric);
    found.ok_or_else(|| plan_datafusion_err!("an index has the unknown metric {name:?}"))
}

pub(crate) fn lists_of(part: &Part) -> Result<StoredLists<'_>> {
    Ok(StoredLists {
        starts: numbers::<UInt32Type>(part, 0)?,
        rows: numbers::<UInt32Type>(part, 1)?,
        codes: numbers::<UInt8Type>(part, 2)?,
        terms: numbers::<Float32Type>(part, 3)?,
    })
}

pub(super) fn needs_training(index: &Index) -> bool {
    let IndexDefinition { method, trained_rows, changed_rows, .. } = &index.definition;
    matches!(method, Method::Ivf { .. }) && changed_rows * ROWS_PER_CHANGE >= *trained_rows
}

/// `index` with new centroids, all its parts, and a measured recall.
pub(super) fn trained(builder: Builder<'_>, index: &Index, table: &Table) -> Result<Index> {
    if table.rows() < FEWEST_ROWS {
        return Ok(Index::new(
            IndexDefinition { trained_rows: 0, ..index.definition.clone() },
            None,
        ));
    }
    let definition =
        IndexDefinition { trained_rows: table.rows(), changed_rows: 0, ..index.definition.clone() };
    let Method::Ivf { metric, lists } = &definition.method else { return Ok(index.clone()) };
    let (metric, lists) =
        (metric_called(metric)?, lists.unwrap_or(table.rows().isqrt().min(MOST_LISTS)));
    let row_bytes = core_db::least_bytes(table.schema().field(definition.column).data_type());
    let room = builder.engine.memory.limit() / 8 / row_bytes;

    // Recall is measured on rows that the centroids have not seen.
    let held_out = recall::QUERIES.min(table.rows() / 4);
    let mut drawn = draw(
        table.rows(),
        held_out + room.min(TRAINING_ROWS_PER_LIST * lists).max(1),
        &mut fastrand::Rng::with_seed(0),
    );
    let mut training = drawn.split_off(held_out);
    let sample = Vectors::at(
        builder,
        metric,
        (table, definition.column),
        &live_positions(table, &mut training),
    )?;
    let points = Points::new(
        builder.engine,
        builder.kernels,
        (&sample.index, sample.width),
        &sample.usable,
    )?;
    if sample.usable.is_empty() {
        return Ok(Index::new(definition, None));
    }
    let report = builder.engine.progress.reporter(ITERATIONS);
    let centroids = points.cluster(lists, ITERATIONS, 0, report)?.centroids;
    let model = |[curves, most_remote]: [Vec<f32>; 2]| {
        let arrays = [centroids.clone(), curves, most_remote]
            .map(|it| Arc::new(Float32Array::from(it)) as ArrayRef);
        (centroids.len() / sample.width, arrays)
    };
    let (count, arrays) = model(Default::default());
    let mut draft = Index::new(
        definition.clone(),
        Some(builder.store.in_memory().part(count, &arrays).or_fail()?),
    );
    builder.cover(&mut draft, table)?;

    let (count, arrays) =
        model(recall::measure(builder, &draft, table, &live_positions(table, &mut drawn))?);
    let mut index = Index::new(definition, Some(builder.store.part(count, &arrays).or_fail()?));
    for chunk in table.segments().iter().map(|it| &it.chunks()[draft.definition.column]) {
        index.cover(chunk, draft.parts_of(chunk).to_vec());
    }
    Ok(index)
}

/// The positions of the rows that have these `ranks` among those that are not deleted.
fn live_positions(table: &Table, ranks: &mut [usize]) -> Vec<usize> {
    ranks.sort_unstable();
    let (mut positions, mut before) = (Vec::new(), 0);
    for (segment, start) in table.segments().iter().zip(table.starts()) {
        let live = segment.live_in(&(0..segment.rows()));
        let own =
            ranks[positions.len()..].iter().take_while(|&&it| it < before + segment.live_rows());
        positions.extend(own.map(|it| {
            start + live.as_ref().map_or(it - before, |live| live.value(it - before) as usize)
        }));
        before += segment.live_rows();
    }
    positions
}

fn rows_per_part(builder: Builder<'_>, width: usize) -> usize {
    (builder.engine.memory.share(PART_BYTES) / (width * size_of::<f64>())).max(1)
}

pub(super) fn parts(builder: Builder<'_>, index: &Index, chunk: &Chunk) -> Result<Vec<Part>> {
    let Some(model) = Model::of(index)? else { return Ok(Vec::new()) };
    let values = chunk.values().or_fail()?;
    let part = |rows: std::ops::Range<usize>| {
        let own = Vectors::new(builder, model.metric, &[values.slice(rows.start, rows.len())])?;
        let points =
            Points::new(builder.engine, builder.kernels, (&own.index, model.width), &own.usable)?;
        let first = rows.start as u32;
        let members = points
            .nearest(model.centroids)?
            .into_iter()
            .zip(own.usable.iter().map(|it| first + it))
            .collect();
        let _codes = builder.engine.memory.reserve("an index", rows.len() * (model.width + 48))?;
        let vector = |row: u32| own.index.vector((row - first) as usize);
        let lists = builder.engine.in_parallel(|| {
            Ok(InvertedLists::new(model.metric, (model.centroids, model.width), members, vector))
        })?;
        let arrays: [ArrayRef; 4] = [
            Arc::new(UInt32Array::from(lists.starts)),
            Arc::new(UInt32Array::from(lists.rows)),
            Arc::new(UInt8Array::from(lists.codes)),
            Arc::new(Float32Array::from(lists.terms)),
        ];
        builder.store.part(rows.len(), &arrays).or_fail()
    };
    steps(values.len(), rows_per_part(builder, model.width)).map(part).collect()
}
