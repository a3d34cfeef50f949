//! Runs consecutive stages on the CPU a tile of rows at a time, so that what lies between them stays in the cache.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::fusion::{Kernel, Load, Step};
use super::schedule::{Schedule, grouped_product, product};
use crate::backend::Throttle;
use crate::ops::map::{Map, Scratch, Source};
use crate::ops::{GroupedGemm, multiply_alone};
use crate::tensor::{Result, graph, tiles, with_float};

/// A product packs its matrix again for each tile, which fewer rows would not repay.
const TILE_ROWS: Range<usize> = 256..4096;
/// Two results of this size fit a second-level cache.
const TILE_BYTES: usize = 384 << 10;
/// Each thread holds a tile of every result, which no budget counts.
const WIDEST_ROW_BYTES: usize = 16 << 10;

/// What one thread keeps from tile to tile.
#[derive(Default)]
struct Workspace {
    scratch: Scratch,
    /// A tile of each stage's result, as words so that it is aligned for any type.
    tiles: Vec<Vec<u64>>,
}

impl Schedule<'_> {
    pub(super) fn end_of_tiled(&self, first: usize, threads: usize) -> usize {
        let rows = self.shapes[self.steps[first].result.0].rows;
        let belongs = |step: &&Step| {
            let is_ready = |(value, is_by_row)| {
                (is_by_row && self.reshaped_from(value).is_none())
                    || self.stage_of(value).is_none_or(|it| it < first)
            };
            let shape = self.shapes[step.result.0];
            matches!(
                step.kernel,
                Kernel::Map(..) | Kernel::Product(..) | Kernel::GroupedProduct(..)
            ) && (shape.rows == rows && shape.row_bytes() <= WIDEST_ROW_BYTES)
                && step.reads().into_iter().all(is_ready)
        };
        let fills_threads = rows >= 2 * threads * TILE_ROWS.start;
        first
            + self.steps[first..]
                .iter()
                .take_while(|step| fills_threads && belongs(step))
                .count()
                .max(1)
    }

    pub(super) fn run_tiled(
        &self,
        stages: Range<usize>,
        results: &[&[u8]],
        outs: Vec<Option<&mut [u8]>>,
        throttle: &Throttle<'_>,
    ) -> Result<Vec<Duration>> {
        let steps = &self.steps[stages.clone()];
        let row_bytes =
            Vec::from_iter(steps.iter().map(|step| self.shapes[step.result.0].row_bytes()));
        let rows = self.shapes[steps[0].result.0].rows;
        let fitting = TILE_BYTES / row_bytes.iter().fold(1, |widest, &it| widest.max(it));
        let height = fitting
            .min(rows / 2 / rayon::current_num_threads())
            .clamp(TILE_ROWS.start, TILE_ROWS.end);
        let mut seams = Vec::new();
        for (value, _) in steps
            .iter()
            .flat_map(Step::reads)
            .filter(|&(it, by_row)| by_row && self.stage_of(it).is_none())
        {
            seams.extend(self.dense(value, results)?.seams());
        }
        let tiles = tiles(0..rows, height, seams.into_iter());

        let mut outs_of_tiles = Vec::from_iter(tiles.iter().map(|_| Vec::new()));
        for (out, row_bytes) in outs.into_iter().zip(&row_bytes) {
            let lens = tiles.iter().map(|rows| rows.len() * row_bytes);
            let mut pieces =
                out.map(|out| graph::pieces(out, lens)).unwrap_or_default().into_iter();
            outs_of_tiles.iter_mut().for_each(|outs| outs.push(pieces.next()));
        }
        let times = Mutex::new(vec![Duration::ZERO; steps.len()]);
        let run_tile =
            |workspace: &mut Workspace, (rows, outs): (&Range<usize>, Vec<Option<&mut [u8]>>)| {
                workspace.tiles.resize(steps.len(), Vec::new());
                let mut results = results[..stages.start].to_vec();
                for (at, (out, own)) in outs.into_iter().zip(&mut workspace.tiles).enumerate() {
                    throttle.cancel.check()?;
                    let (started, bytes) = (Instant::now(), rows.len() * row_bytes[at]);
                    let out = out.unwrap_or_else(|| {
                        own.resize(own.len().max(bytes.div_ceil(size_of::<u64>())), 0);
                        &mut cast_slice_mut(own)[..bytes]
                    });
                    let tile = Tile {
                        schedule: self,
                        rows,
                        first_stage: stages.start,
                        results: &results,
                        throttle,
                    };
                    tile.run(&steps[at], &mut workspace.scratch, out)?;
                    results.push(cast_slice(out));
                    times.lock()[at] += started.elapsed();
                }
                Ok(())
            };
        tiles.par_iter().zip(outs_of_tiles).try_for_each_init(Workspace::default, run_tile)?;
        Ok(times.into_inner())
    }
}

struct Tile<'a> {
    schedule: &'a Schedule<'a>,
    rows: &'a Range<usize>,
    /// From this stage on, `results` have only the tile's rows.
    first_stage: usize,
    results: &'a [&'a [u8]],
    throttle: &'a Throttle<'a>,
}

impl Tile<'_> {
    fn source(&self, load: Load) -> Result<Source<'_>> {
        let source = self.schedule.source(load, self.results)?;
        let is_tile = self.schedule.stage_of(load.0).is_some_and(|stage| stage >= self.first_stage);
        Ok(if is_tile { source } else { source.band(self.rows) })
    }

    fn run(&self, step: &Step, scratch: &mut Scratch, out: &mut [u8]) -> Result<()> {
        with_float!(step.float, T => match step.kernel {
            Kernel::Map(ref formula, ref loads) => {
                let sources = loads.iter().map(|&load| self.source(load)).collect::<Result<_>>()?;
                let map = Map::<T>::new(formula, sources, self.rows.len());
                self.throttle.chunk(|| map.compute_alone(scratch, cast_slice_mut(out)));
            }
            Kernel::Product([a, b], is_transposed) => {
                let operands = [self.source((a, None))?.matrix, self.schedule.dense(b, self.results)?];
                multiply_alone(&product::<T>(operands, is_transposed)?, self.throttle, cast_slice_mut(out));
            }
            Kernel::GroupedProduct([a, b], is_transposed, index) => {
                let operands = [self.source((a, None))?.matrix, self.schedule.dense(b, self.results)?];
                let whole = grouped_product::<T>(operands, is_transposed, self.schedule.index(index)?)?;
                let own = GroupedGemm { index: &whole.index[self.rows.clone()], ..whole };
                own.multiply_alone(self.throttle, cast_slice_mut(out));
            }
            Kernel::Cross(_) | Kernel::GroupCross(..) | Kernel::Reduce(..) | Kernel::Scatter(..) => {}
        });
        Ok(())
    }
}
