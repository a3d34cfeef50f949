//! The steps stay on the device. A grid that does not fit is cut into slabs along its first axis, each
//! with a halo that lasts for several steps.

use std::ops::Range;

use super::{Boundary, Stencil};
use crate::backend::{DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::ops::op::Kernel;
use crate::tensor::{Element, Result, steps};

pub(super) const SHADERS: &[&str] = &[include_str!("stencil.wgsl")];
pub(super) const TILES: Kernel<Tiling> =
    Kernel { name: "stencil_tiles", variant: Some(Tiling { points: 8, is_staged: true }) };
pub(super) const DIRECT: Kernel<Tiling> =
    Kernel { name: "stencil_direct", variant: Some(Tiling { points: 4, is_staged: false }) };

const THREADS: usize = 256;
/// For so few, the card's own cache also serves better than workgroup memory does.
pub(super) const MOST_UNROLLED_TAPS: usize = 27;
/// So many neighbours in memory are read together.
const FEWEST_COLUMNS: usize = 32;
/// Between these, a job can be cancelled.
const STEPS_AT_ONCE: usize = 256;
/// Two of the grid, and those of the weights.
const BUFFERS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub struct Tiling {
    /// The cells of a thread.
    points: usize,
    is_staged: bool,
}

impl<T: Element> Stencil<'_, T> {
    /// The axis along which the grid is a stack of layers.
    pub(super) fn first_axis(&self) -> usize {
        self.grid.sizes.iter().position(|&size| size > 1).unwrap_or(2)
    }

    fn layer_len(&self) -> usize {
        self.grid.sizes[self.first_axis() + 1..].iter().product()
    }

    pub(super) fn layers_that_fit(&self, limits: &Limits) -> usize {
        (limits.buffer_bytes(BUFFERS) / size_of::<T>() - 1) / self.layer_len().max(1)
    }

    /// A tile near a cube has the least halo.
    fn tile(&self, tiling: Tiling) -> [usize; 3] {
        let mut tile = [1; 3];
        for _ in 0..(THREADS * tiling.points).ilog2() {
            let can_grow = |&axis: &usize| tile[axis] < self.grid.sizes[axis];
            let side =
                |&axis: &usize| if axis == 2 && tile[2] < FEWEST_COLUMNS { 0 } else { tile[axis] };
            let axis = (0..3).rev().filter(can_grow).min_by_key(side);
            tile[axis.unwrap_or(2)] *= 2;
        }
        tile
    }

    fn staged_cells(&self, tiling: Tiling) -> usize {
        let sides =
            self.tile(tiling).into_iter().zip(self.radii()).map(|(side, radius)| side + 2 * radius);
        if tiling.is_staged { sides.fold(1, usize::saturating_mul) } else { 1 }
    }

    pub(super) fn obstacle(&self, tiling: Tiling, limits: &Limits) -> Option<&'static str> {
        let (axis, taps) = (self.first_axis(), self.taps().count());
        let fewest_layers = self.grid.sizes[axis].min(2 * self.radii()[axis] + 1);
        if self.layers_that_fit(limits) < fewest_layers
            || taps * size_of::<[u32; 4]>() > limits.buffer_bytes(BUFFERS)
        {
            Some("the weights, or the layers under them, exceed the GPU's buffers")
        } else if self.staged_cells(tiling) > limits.workgroup_memory_bytes / size_of::<T>() {
            Some("the GPU has too little workgroup memory")
        } else {
            limits.loop_obstacle(
                (taps + 1) * 3 * (tiling.points + 1) + self.staged_cells(tiling) / THREADS,
            )
        }
    }
}

/// `parts` end to end, and then a 0.
fn upload<T: Element>(job: &mut Job<'_>, parts: [&[T]; 2]) -> Result<DeviceBuffer> {
    let zero = [T::zero()];
    let slices = Vec::from_iter(parts.into_iter().chain([&zero[..]]).filter(|it| !it.is_empty()));
    let len = slices.iter().map(|it| it.len()).sum();
    job.upload_joined(&slices, 0..len, len, None)
}

fn add_taps(places: &[[u32; 4]]) -> String {
    let call = |(tap, [x, y, z, _]): (usize, &[u32; 4])| {
        format!("add(share, {tap}, vec3({x}, {y}, {z}), is_interior);\n")
    };
    let body = match places.len() {
        ..=MOST_UNROLLED_TAPS => String::from_iter(places.iter().enumerate().map(call)),
        _ => "for (var tap = 0u; tap < params.taps; tap++) { add(share, tap, places[tap].xyz, is_interior); }\n".into(),
    };
    format!("fn add_taps(share: Share, is_interior: bool) {{\n{body}}}\n")
}

struct Launch<'a, T> {
    op: &'a Stencil<'a, T>,
    shader: Shader,
    tile: [usize; 3],
    taps: usize,
    places_and_weights: [DeviceBuffer; 2],
}

impl<'a, T: Element> Launch<'a, T> {
    fn new(op: &'a Stencil<'a, T>, tiling: Tiling, job: &mut Job<'_>) -> Result<Self> {
        let (tile, radii) = (op.tile(tiling), op.radii());
        let constant =
            |name, [z, y, x]: [usize; 3]| format!("const {name} = vec3<u32>({x}, {y}, {z});\n");
        let shader = Shader::new(T::DTYPE, SHADERS)
            .number("THREADS", THREADS)
            .number("BOUNDARY", op.boundary as usize)
            .number("STAGED", op.staged_cells(tiling))
            .flag("IS_STAGED", tiling.is_staged)
            .code(&constant("TILE", tile))
            .code(&constant("RADIUS", radii));
        let place = |offset: [isize; 3]| {
            [2, 1, 0, 0].map(|axis| radii[axis].wrapping_add_signed(offset[axis]) as u32)
        };
        let (places, weights): (Vec<_>, Vec<_>) =
            op.taps().map(|tap| (place(tap.offset), tap.weight)).unzip();
        let shader = shader.code(&add_taps(&places));
        let places_and_weights = [job.upload_all(&places, None)?, job.upload_all(&weights, None)?];
        Ok(Self { op, shader, tile, taps: places.len(), places_and_weights })
    }

    /// Takes `count` steps on the `layers` in `grid`, and gives a buffer that starts with the `kept` ones.
    fn advance(
        &self,
        job: &mut Job<'_>,
        grid: DeviceBuffer,
        layers: usize,
        count: usize,
        kept: Range<usize>,
    ) -> Result<DeviceBuffer> {
        let (mut sizes, layer) = (self.op.grid.sizes, self.op.layer_len());
        sizes[self.op.first_axis()] = layers;
        let workgroups = (0..3).map(|axis| sizes[axis].div_ceil(self.tile[axis])).product();
        let pair = [grid, job.scratch::<T>(layers * layer + 1)?];
        let dispatch = |step: usize| {
            let kept = if step + 1 == count { kept.clone() } else { 0..layers };
            let params =
                [&sizes[..], &[self.taps, kept.start * layer, kept.len() * layer]].concat();
            let buffers =
                [&pair[1 - step % 2], &pair[step % 2]].into_iter().chain(&self.places_and_weights);
            Dispatch::new(self.shader.clone(), workgroups, params, buffers.cloned().collect())
                .costing(layers * layer * self.taps)
        };
        steps(count, STEPS_AT_ONCE)
            .try_for_each(|some| job.compute(some.map(dispatch).collect()))?;
        Ok(pair[count % 2].clone())
    }

    /// Takes `count` steps from `source` to `out`, a slab of `thickness` layers at a time.
    fn sweep(
        &self,
        job: &mut Job<'_>,
        source: &[T],
        count: usize,
        thickness: usize,
        out: &mut [T],
    ) -> Result<()> {
        let (axis, layer) = (self.op.first_axis(), self.op.layer_len());
        let (layers, halo) = (self.op.grid.sizes[axis], count * self.op.radii()[axis]);
        for own in steps(layers, thickness) {
            // At the grid's own ends the kernel's boundary is right. At a cut it only spoils the halo.
            let (before, after) = match self.op.boundary {
                Boundary::Wrap => (halo, halo),
                _ => (halo.min(own.start), halo.min(layers - own.end)),
            };
            let (first, len) = ((own.start + layers - before) % layers, before + own.len() + after);
            let (head, tail) = source.split_at(first * layer);
            let tail = &tail[..tail.len().min(len * layer)];
            let slab = upload(job, [tail, &head[..len * layer - tail.len()]])?;
            let result = self.advance(job, slab, len, count, before..before + own.len())?;
            job.read_into(&result, &mut out[own.start * layer..own.end * layer])?;
        }
        Ok(())
    }
}

pub(super) fn run<T: Element>(
    op: &Stencil<'_, T>,
    tiling: Tiling,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    let (launch, axis, room) =
        (Launch::new(op, tiling, job)?, op.first_axis(), op.layers_that_fit(&job.limits()));
    let (layers, radius) = (op.grid.sizes[axis], op.radii()[axis]);
    if layers <= room {
        let grid = upload(job, [op.grid.values, &[]])?;
        let result = launch.advance(job, grid, layers, op.steps, 0..layers)?;
        return job.download(&result, out, Region::span(0..out.len()));
    }
    // The halos take at most half of a slab.
    let (per_sweep, mut before) =
        (room.checked_div(4 * radius).unwrap_or(op.steps).max(1), Vec::new());
    for some in steps(op.steps, per_sweep) {
        if some.start > 0 {
            before.clear();
            before.extend_from_slice(out);
        }
        let source = if some.start == 0 { op.grid.values } else { &before };
        launch.sweep(job, source, some.len(), room - 2 * some.len() * radius, out)?;
    }
    Ok(())
}
