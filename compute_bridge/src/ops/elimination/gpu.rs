//! The matrix and its right sides stay on the device, side by side, from the first panel to the last.
//!
//! One workgroup factors a panel of columns. The rows beside it are then solved for, and their
//! product with the panel is taken from the rest. Back substitution does the same upwards.

use std::ops::Range;

use algebra::Goal;

use super::Elimination;
use crate::backend::{DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::ops::gemm::{PRODUCTS_WGSL, TILED_WGSL, Tiling};
use crate::tensor::{Dtype, Result, steps};

const LOAD_WGSL: &str = include_str!("load.wgsl");
const PANEL_WGSL: &str = include_str!("panel.wgsl");
const SUBSTITUTE_WGSL: &str = include_str!("substitute.wgsl");
const TILE_ENDS_WGSL: &str = include_str!("tile_ends.wgsl");
const RESULT_WGSL: &str = include_str!("result.wgsl");
pub(super) const SHADERS: &[&str] = &[
    LOAD_WGSL,
    PANEL_WGSL,
    SUBSTITUTE_WGSL,
    TILE_ENDS_WGSL,
    PRODUCTS_WGSL,
    TILED_WGSL,
    RESULT_WGSL,
];

const PANEL: usize = 32;
const THREADS: usize = 256;
/// A panel has one workgroup to itself, so that is as large as the device allows, up to this.
const MOST_PANEL_THREADS: usize = 1024;
const TILING: Tiling = Tiling::SMALL;
/// The multiplications after which the work can be paced or cancelled.
const CHUNK_COST: usize = 1 << 34;

/// From one column to the next. Columns a power of two apart would compete for the same cache lines.
fn pitch(side: usize) -> usize {
    side.next_multiple_of(16) + 4
}

fn panel_threads(limits: &Limits) -> usize {
    let fitting = (limits.workgroup_memory_bytes / 32).min(limits.workgroup_threads);
    1 << fitting.clamp(PANEL, MOST_PANEL_THREADS).ilog2()
}

pub(super) fn obstacle(op: &Elimination<'_>, limits: &Limits) -> Option<&'static str> {
    let bytes = pitch(op.side()) * (op.side() + op.right_sides() + 1) * size_of::<f64>();
    if op.system.count() > 1 {
        Some("the GPU takes one system at a time")
    } else if !limits.divides_exactly {
        Some("the GPU does not divide exactly")
    } else if bytes > limits.buffer_bytes(4) {
        Some("the matrix does not fit the GPU's buffers")
    } else if !TILING.fits(Dtype::F64, limits) {
        Some("the GPU has too little workgroup memory")
    } else {
        let rows_of_thread = op.side().div_ceil(panel_threads(limits));
        limits.loop_obstacle((PANEL * PANEL * (1 + rows_of_thread)).max(op.side()))
    }
}

pub(super) fn eliminate(op: &Elimination<'_>, job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
    let (side, width) = (op.side(), op.side() + op.right_sides());
    let a = job.upload_all(op.system.values(), op.owner)?;
    let b = match op.system.goal() {
        Goal::Solution(b, _) if !b.is_empty() => Some(job.upload_all(b, None)?),
        _ => None,
    };
    let steps = Steps {
        op,
        side,
        width,
        panel_threads: panel_threads(&job.limits()),
        cells: job.scratch::<f64>(pitch(side) * width)?,
        exchanges: job.scratch::<u32>(side)?,
    };
    let result = job.scratch::<f64>(out.len())?;
    let mut dispatches = steps.all(&a, b.as_ref(), &result).into_iter().peekable();
    let chunk_len = CHUNK_COST.div_ceil(side * width * PANEL.div_ceil(3));
    while dispatches.peek().is_some() {
        job.compute(dispatches.by_ref().take(chunk_len).collect())?;
    }
    job.download(&result, out, Region::span(0..out.len()))
}

struct Steps<'a> {
    op: &'a Elimination<'a>,
    side: usize,
    /// The columns of the matrix and of its right sides.
    width: usize,
    panel_threads: usize,
    /// Those columns, each in one piece.
    cells: DeviceBuffer,
    /// For each row, the one that it changed places with.
    exchanges: DeviceBuffer,
}

impl Steps<'_> {
    fn all(&self, a: &DeviceBuffer, b: Option<&DeviceBuffer>, out: &DeviceBuffer) -> Vec<Dispatch> {
        let Self { side, width, .. } = *self;
        let panels = Vec::from_iter(steps(side, PANEL));
        let mut all = vec![self.load(a, b)];
        for panel in &panels {
            all.push(self.factor(panel));
            if !self.op.is_cholesky() {
                all.push(self.substitute(panel, 0..width, true));
            }
            all.extend(self.update(panel, panel.end..side, panel.end..width));
        }
        for panel in panels.iter().rev().filter(|_| width > side) {
            all.push(self.substitute(panel, side..width, false));
            all.extend(self.update(panel, 0..panel.start, side..width));
        }
        all.push(self.result(a, out));
        all
    }

    fn shader(&self, files: &'static [&'static str], threads: usize) -> Shader {
        Shader::new(Dtype::F64, files).number("THREADS", threads).number("PANEL", PANEL)
    }

    fn load(&self, a: &DeviceBuffer, b: Option<&DeviceBuffer>) -> Dispatch {
        Dispatch::new(
            self.shader(&[LOAD_WGSL], THREADS),
            (self.side * self.width).div_ceil(THREADS),
            vec![self.side, self.width, pitch(self.side), b.is_none().into()],
            vec![self.cells.clone(), a.clone(), b.unwrap_or(a).clone()],
        )
    }

    fn factor(&self, panel: &Range<usize>) -> Dispatch {
        let shader = self.shader(&[PANEL_WGSL], self.panel_threads);
        Dispatch::new(
            shader.flag("IS_CHOLESKY", self.op.is_cholesky()).outputs(2),
            1,
            vec![self.side, pitch(self.side), panel.start, panel.len()],
            vec![self.cells.clone(), self.exchanges.clone()],
        )
    }

    fn substitute(&self, panel: &Range<usize>, of: Range<usize>, is_forward: bool) -> Dispatch {
        Dispatch::new(
            self.shader(&[SUBSTITUTE_WGSL], THREADS).flag("IS_FORWARD", is_forward),
            of.len().div_ceil(THREADS / PANEL),
            vec![pitch(self.side), panel.start, panel.len(), of.start, of.end],
            vec![self.cells.clone(), self.exchanges.clone()],
        )
    }

    /// Takes from `rows` and `columns` the product of what they have in the panel's columns and rows.
    fn update(
        &self,
        panel: &Range<usize>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Option<Dispatch> {
        let shader = TILING.shader(Dtype::F64, &[TILE_ENDS_WGSL, PRODUCTS_WGSL, TILED_WGSL]);
        let (m, n, pitch) = (columns.len(), rows.len(), pitch(self.side));
        let dispatch = Dispatch::new(
            shader.flag("IS_CHOLESKY", self.op.is_cholesky()),
            TILING.workgroups(m, n),
            vec![m, n, columns.start, rows.start, pitch, panel.start, panel.end],
            vec![self.cells.clone()],
        );
        (m * n > 0).then(|| dispatch.costing(m * n * panel.len()))
    }

    fn result(&self, a: &DeviceBuffer, out: &DeviceBuffer) -> Dispatch {
        let system = self.op.system;
        let shader = self.shader(&[RESULT_WGSL], THREADS);
        let wants_pivots = matches!(system.goal(), Goal::Pivots);
        Dispatch::new(
            shader.flag("IS_CHOLESKY", self.op.is_cholesky()).flag("WANTS_PIVOTS", wants_pivots),
            system.output_len().div_ceil(THREADS),
            vec![self.side, system.shape().1, pitch(self.side)],
            vec![out.clone(), self.cells.clone(), self.exchanges.clone(), a.clone()],
        )
    }
}
