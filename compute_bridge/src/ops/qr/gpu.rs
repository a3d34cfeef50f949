//! The matrix stays on the device from the first panel to the last, and Q then takes its place.
//!
//! A panel of columns takes a dispatch for each, over all its rows. Its reflectors V are then applied to
//! the columns beside it at once, as I − V · T⁻¹ · Vᵀ. T is the upper triangle of Vᵀ · V, with its diagonal halved.

use std::ops::Range;

use algebra::Context;

use super::Qr;
use crate::backend::{DEEPEST_TILE, DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::ops::gemm::{PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL, Tiling};
use crate::tensor::{Dtype, Result, steps};

const CELLS_WGSL: &str = include_str!("cells.wgsl");
const COLUMN_WGSL: &str = include_str!("column.wgsl");
const TILE_ENDS_WGSL: &str = include_str!("tile_ends.wgsl");
const WEIGHTS_WGSL: &str = include_str!("weights.wgsl");
pub(super) const SHADERS: &[&str] = &[
    CELLS_WGSL,
    COLUMN_WGSL,
    TILE_ENDS_WGSL,
    WEIGHTS_WGSL,
    PLAIN_TILES_WGSL,
    PRODUCTS_WGSL,
    TILED_WGSL,
];

const PANEL: usize = 32;
const THREADS: usize = 256;
const TILING: Tiling = Tiling::SMALL;
/// Each workgroup of a column takes a band of rows, and adds up the sums of all bands.
const LEAST_BAND: usize = 32;
const MOST_BANDS: usize = 256;
/// Vᵀ · C is cut along the rows, until the slices have this many columns between them.
const SLICED_COLUMNS: usize = 1 << 15;
const LEAST_DEPTH: usize = 128;
/// Columns are scaled as high as their sums of squares allow, so that their small values have squares too.
const LIFT_LOG2: i32 = 480;

/// As `cells.wgsl` numbers them.
#[derive(Clone, Copy)]
enum Pass {
    Load,
    TakeR,
    StartQ,
    TakeQ,
}

impl Qr<'_> {
    /// From one column to the next. Columns a power of two apart would compete for the same cache lines.
    fn pitch(&self) -> usize {
        self.rows.next_multiple_of(16) + 8
    }

    fn band(&self) -> usize {
        self.rows.div_ceil(MOST_BANDS).next_multiple_of(LEAST_BAND)
    }

    /// The rows in a slice of Vᵀ · C.
    fn depth(&self) -> usize {
        let slices = SLICED_COLUMNS.div_ceil(self.columns);
        self.rows.div_ceil(slices).clamp(LEAST_DEPTH, DEEPEST_TILE)
    }

    /// Those of the fields of [`Steps`], in their order.
    fn buffer_lens(&self) -> [usize; 7] {
        [
            self.pitch() * self.columns,
            self.pitch() * self.rank(),
            PANEL * self.rank(),
            PANEL * 2 * (1 + self.rows.div_ceil(self.band())),
            PANEL * self.columns * self.rows.div_ceil(self.depth()),
            PANEL * self.columns,
            self.rank() * (self.rows + self.columns),
        ]
    }
}

pub(super) fn obstacle(op: &Qr<'_>, limits: &Limits) -> Option<&'static str> {
    let lens = op.buffer_lens();
    if !limits.divides_exactly {
        Some("the GPU does not divide exactly")
    } else if lens.iter().any(|len| len * size_of::<f64>() > limits.buffer_bytes(lens.len() + 2)) {
        Some("the matrix does not fit the GPU's buffers")
    } else if !TILING.fits(Dtype::F64, limits) {
        Some("the GPU has too little workgroup memory")
    } else {
        limits.loop_obstacle(op.band().max(op.rows / op.depth()))
    }
}

pub(super) fn decompose(op: &Qr<'_>, job: &mut Job<'_>, out: &mut [f64]) -> Result<()> {
    let (mut scales, products) = (None, job.throttle());
    job.with_host_threads(|_| {
        let context = Context { products, threads: rayon::current_num_threads() };
        scales = context.column_scales(op.values, op.columns);
        Ok(())
    })?;
    let Some(scales) = scales else {
        out.fill(f64::NAN);
        return Ok(());
    };
    let lifted = |scale: f64| (scale / 2f64.powi(LIFT_LOG2)).max(f64::MIN_POSITIVE);
    let scales = Vec::from_iter(scales.into_iter().map(lifted));
    let given = [job.upload_all(op.values, op.owner)?, job.upload_all(&scales, None)?];
    let [cells, reflectors, triangles, sums, slices, weights, out_buffer] =
        op.buffer_lens().map(|len| job.scratch::<f64>(len));
    let on = Steps {
        op,
        given,
        cells: cells?,
        reflectors: reflectors?,
        triangles: triangles?,
        sums: sums?,
        slices: slices?,
        weights: weights?,
        out: out_buffer?,
    };
    let panels = Vec::from_iter(steps(op.rank(), PANEL));
    let mut all = vec![on.pass(Pass::Load)];
    for panel in &panels {
        all.extend(on.factor(panel));
        all.extend(on.reflect(panel, panel.end..op.columns, true));
    }
    all.extend([Pass::TakeR, Pass::StartQ].map(|pass| on.pass(pass)));
    all.extend(panels.iter().rev().flat_map(|it| on.reflect(it, it.start..op.rank(), false)));
    all.push(on.pass(Pass::TakeQ));
    job.compute(all)?;
    job.download(&on.out, out, Region::span(0..out.len()))
}

struct Steps<'a> {
    op: &'a Qr<'a>,
    /// The matrix, and the scales of its columns.
    given: [DeviceBuffer; 2],
    /// This and the next are stored by columns.
    cells: DeviceBuffer,
    reflectors: DeviceBuffer,
    /// The T of each panel.
    triangles: DeviceBuffer,
    /// What one column leaves for the next.
    sums: DeviceBuffer,
    /// Vᵀ · C in slices, and then what V is multiplied by.
    slices: DeviceBuffer,
    weights: DeviceBuffer,
    out: DeviceBuffer,
}

fn shader(files: &'static [&'static str]) -> Shader {
    Shader::new(Dtype::F64, files).number("THREADS", THREADS).number("PANEL", PANEL)
}

impl Steps<'_> {
    fn pass(&self, pass: Pass) -> Dispatch {
        let Qr { rows, columns, values, .. } = *self.op;
        Dispatch::new(
            shader(&[CELLS_WGSL]).outputs(2),
            values.len().div_ceil(THREADS),
            vec![rows, columns, self.op.pitch(), pass as usize],
            [&self.out, &self.cells].into_iter().chain(&self.given).cloned().collect(),
        )
    }

    fn factor(&self, panel: &Range<usize>) -> Vec<Dispatch> {
        let (op, shader) = (self.op, shader(&[COLUMN_WGSL]).outputs(4));
        let bands = (op.rows - panel.start).div_ceil(op.band());
        let buffers = [&self.cells, &self.reflectors, &self.triangles, &self.sums];
        let step = |step| {
            let params =
                vec![op.rows, op.pitch(), panel.start, panel.len(), op.band(), bands, step];
            Dispatch::new(shader.clone(), bands, params, buffers.map(Clone::clone).into())
                .costing(2 * bands * op.band() * PANEL)
        };
        (0..=panel.len()).map(step).collect()
    }

    /// Multiplies `columns` by the panel's Q, or by its transpose.
    fn reflect(
        &self,
        panel: &Range<usize>,
        columns: Range<usize>,
        is_transposed: bool,
    ) -> Vec<Dispatch> {
        if columns.is_empty() {
            return Vec::new();
        }
        let (op, width) = (self.op, columns.len());
        let (height, pitch) = (op.rows - panel.start, op.pitch());
        let slices = height.div_ceil(op.depth());
        let product = |is_update, [n, k, layers]: [usize; 3], [c, a]: [&DeviceBuffer; 2]| {
            let files = &[TILE_ENDS_WGSL, PLAIN_TILES_WGSL, PRODUCTS_WGSL, TILED_WGSL];
            let shader = TILING.shader(Dtype::F64, files).number("PANEL", PANEL);
            let dispatch = Dispatch::new(
                shader.flag("IS_UPDATE", is_update),
                TILING.workgroups(width, n) * layers,
                vec![width, n, k, op.depth(), pitch, panel.start, columns.start],
                [c, a, &self.reflectors].map(Clone::clone).into(),
            );
            dispatch.costing(width * n * k)
        };
        let weigh = Dispatch::new(
            shader(&[WEIGHTS_WGSL]),
            width.div_ceil(THREADS / PANEL),
            vec![panel.start, panel.len(), width, slices, is_transposed.into()],
            [&self.weights, &self.slices, &self.triangles].map(Clone::clone).into(),
        );
        vec![
            product(false, [panel.len(), height, slices], [&self.slices, &self.cells]),
            weigh,
            product(true, [height, panel.len(), 1], [&self.cells, &self.weights]),
        ]
    }
}
