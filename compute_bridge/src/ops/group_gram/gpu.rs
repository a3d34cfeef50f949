//! The GPU cuts each group into slices, and multiplies each slice in tiles. A second shader adds up a
//! group's slices in order, and makes its result of them.
//!
//! For a covariance or a regression, x gets one more column: ones, or the targets. Its products
//! with x are the other sums that they need.

use std::iter::repeat_n;
use std::ops::Range;

use rayon::prelude::*;

use super::regression::{LARGEST_CORRECTION, LEAST_SURVIVAL, LEAST_TARGET};
use super::{CENTRE_ROWS, Gathered, GroupGram, GroupSummary};
use crate::backend::{DEEPEST_TILE, DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::ops::Op;
use crate::ops::gemm::{BUSY_WORKGROUPS, PRODUCTS_WGSL, SHALLOWEST_SLICE, TILED_WGSL, Tiling};
use crate::tensor::{Dtype, Element, Result, with_matrix};

const GROUPS_WGSL: &str = include_str!("groups.wgsl");
const CENTRES_WGSL: &str = include_str!("centres.wgsl");
const TILE_ENDS_WGSL: &str = include_str!("tile_ends.wgsl");
const MATRICES_WGSL: &str = include_str!("matrices.wgsl");
const RIDGE_WGSL: &str = include_str!("ridge.wgsl");
pub(super) const SHADERS: &[&str] = &[
    GROUPS_WGSL,
    CENTRES_WGSL,
    TILE_ENDS_WGSL,
    PRODUCTS_WGSL,
    TILED_WGSL,
    MATRICES_WGSL,
    RIDGE_WGSL,
];

const THREADS: usize = 256;
/// Groups go in bands of about this many partial sums, which all use one buffer.
const BAND_SUMS: usize = 1 << 24;

/// How the work is cut.
struct Slicing {
    /// The sums of one slice.
    shape: [usize; 2],
    tiling: Tiling,
    /// The most entries in a slice.
    depth: usize,
}

impl Slicing {
    fn new<T: Element>(op: &GroupGram<'_, T>, limits: &Limits) -> Self {
        let [m, n] = match op.summary {
            GroupSummary::Products(y, _) => [op.width(), y.matrix.columns()],
            _ => [op.width() + 1; 2],
        };
        let tiling = Tiling::covering(m, n, Dtype::F64, limits);
        let depth = op.groups.columns.len() * tiling.workgroups(m, n) / (2 * BUSY_WORKGROUPS);
        Self { shape: [m, n], tiling, depth: depth.clamp(SHALLOWEST_SLICE, DEEPEST_TILE) }
    }

    fn sums(&self) -> usize {
        self.shape[0] * self.shape[1]
    }
}

/// For each vector operand, the result and the partial sums. All else is much smaller, or as long as an index.
fn buffer_bytes(limits: &Limits) -> usize {
    limits.buffer_bytes(10)
}

pub(super) fn obstacle<T: Element>(op: &GroupGram<'_, T>, limits: &Limits) -> Option<&'static str> {
    let (slicing, width, longest) = (Slicing::new(op, limits), op.width(), op.groups.longest_row);
    let slices = longest.div_ceil(slicing.depth);
    let largest = op.inputs().into_iter().map(|it| it.addresses.len()).chain([
        slices * slicing.sums() * size_of::<f64>(),
        (op.groups.rows() + 1) * op.values_per_group() * size_of::<f64>(),
    ]);
    let is_ridge = matches!(op.summary, GroupSummary::Ridge(_));
    let ridge_bytes = (width * (width + 1) + 3 * THREADS) * size_of::<f64>();
    if !limits.divides_exactly {
        Some("the GPU does not divide exactly")
    } else if largest.max() > Some(buffer_bytes(limits)) {
        Some("an operand exceeds the GPU's buffers")
    } else if !slicing.tiling.fits(Dtype::F64, limits)
        || (is_ridge && (width > THREADS || ridge_bytes > limits.workgroup_memory_bytes))
    {
        Some("the GPU has too little workgroup memory")
    } else {
        limits.loop_obstacle(if is_ridge { 2 * width * width + longest } else { 3 * slices })
    }
}

/// `shader`, with what `groups.wgsl` has the host define.
fn declared<T: Element>(op: &GroupGram<'_, T>, shader: Shader) -> Shader {
    let summary = match op.summary {
        GroupSummary::Products(_, false) => "SUM",
        GroupSummary::Products(_, true) => "MEAN",
        GroupSummary::Covariance => "COVARIANCE",
        GroupSummary::Ridge(_) => "RIDGE",
    };
    let (x, y) = (op.x, op.second());
    shader
        .alias("Result", T::DTYPE)
        .alias("X", Dtype::from(x.matrix.float()))
        .alias("Y", Dtype::from(y.matrix.float()))
        .number("X_WIDTH", x.matrix.columns())
        .number("Y_WIDTH", y.matrix.columns())
        .flag("X_IS_GATHERED", x.index.is_some())
        .flag("Y_IS_GATHERED", y.index.is_some())
        .flag("HAS_WEIGHTS", op.groups.weights.is_some())
        .code(&format!("const SUMMARY = {summary};\n"))
}

/// The vectors and their index. Without one, `unread` fills its binding.
fn upload(job: &mut Job<'_>, it: Gathered<'_>, unread: &DeviceBuffer) -> Result<[DeviceBuffer; 2]> {
    let vectors = with_matrix!(it.matrix, it => job.upload_block(&it, 0..it.rows, 0..it.columns));
    let index = it.index.map(|index| job.upload_all(&index.rows, Some(&index.owner)));
    Ok([vectors?, index.unwrap_or_else(|| Ok(unread.clone()))?])
}

pub(super) fn summarise<T: Element>(
    op: &GroupGram<'_, T>,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    let (csr, limits) = (op.groups, job.limits());
    let slicing = Slicing::new(op, &limits);
    let Slicing { shape: [m, n], tiling, depth } = slicing;
    // The first entry and the first slice of each group, and the group of each slice.
    let (mut starts, mut owners) = (Vec::new(), Vec::new());
    for (group, len) in (0u32..).zip(csr.row_lens().chain([0])) {
        starts.push([csr.offsets[group as usize], owners.len() as u32]);
        owners.extend(repeat_n(group, (len as usize).div_ceil(depth)));
    }

    let members = job.upload_all(&csr.columns, Some(&csr.owner))?;
    let weights = csr.weights.as_ref().map(|it| job.upload_all(it, Some(&csr.owner)));
    let x = upload(job, op.x, &members)?;
    let y = match op.summary {
        GroupSummary::Products(y, _) => upload(job, y, &members)?,
        _ => x.clone(),
    };
    let (tables, weights) = (
        [job.upload_all(&starts, None)?, job.upload_all(&owners, None)?],
        weights.unwrap_or_else(|| Ok(members.clone()))?,
    );
    let inputs = [tables, [members, weights], x, y].concat();
    let dispatch = |shader, workgroups, band: &Range<usize>, out: &DeviceBuffer, own: &[_]| {
        let params = vec![m, n, band.start, band.end, depth, f32::NAN.to_bits() as usize];
        let buffers = [std::slice::from_ref(out), &inputs, own].concat();
        Dispatch::new(declared(op, shader), workgroups, params, buffers)
    };
    let plain = |files| Shader::new(Dtype::F64, files).number("THREADS", THREADS);

    let (mut dispatches, mut centres) = (Vec::new(), inputs[0].clone());
    if let GroupSummary::Covariance = op.summary {
        let (all, len) = (0..csr.rows(), csr.rows() * op.width());
        let shader = plain(&[GROUPS_WGSL, CENTRES_WGSL]).number("CENTRE_ROWS", CENTRE_ROWS);
        centres = job.scratch::<f64>(len)?;
        dispatches.push(dispatch(shader, len.div_ceil(THREADS), &all, &centres, &inputs[..1]));
    }
    let penalty = if let GroupSummary::Ridge(penalty) = op.summary { Some(penalty) } else { None };
    let criteria = penalty.map(|it| [it, LEAST_SURVIVAL, LARGEST_CORRECTION, LEAST_TARGET]);
    let criteria = criteria.map(|it| job.upload_all(&it, None)).transpose()?;
    let most_slices = (BAND_SUMS.min(buffer_bytes(&limits) / size_of::<f64>()) / slicing.sums())
        .clamp(1, owners.len())
        .max(csr.longest_row.div_ceil(depth));
    let (partials, result) =
        (job.scratch::<f64>(most_slices * slicing.sums())?, job.scratch::<T>(out.len())?);

    let mut band = 0..0;
    while band.end < csr.rows() {
        let first_slice = starts[band.end][1] as usize;
        let fitting = starts.partition_point(|it| it[1] as usize <= first_slice + most_slices);
        band = band.end..fitting - 1;
        let tiles = tiling.workgroups(m, n);
        let workgroups = (starts[band.end][1] as usize - first_slice) * tiles;
        let cost = csr.entries(&band).len() * tiles * tiling.tile.0 * tiling.tile.1;
        let shader =
            tiling.shader(Dtype::F64, &[GROUPS_WGSL, TILE_ENDS_WGSL, PRODUCTS_WGSL, TILED_WGSL]);
        let given = std::slice::from_ref(&centres);
        dispatches.push(dispatch(shader, workgroups, &band, &partials, given).costing(cost));
        dispatches.push(match &criteria {
            Some(criteria) => {
                let given = [partials.clone(), criteria.clone()];
                dispatch(plain(&[GROUPS_WGSL, RIDGE_WGSL]), band.len(), &band, &result, &given)
                    .costing(cost)
            }
            None => {
                let workgroups = (band.len() * op.values_per_group()).div_ceil(THREADS);
                let given = std::slice::from_ref(&partials);
                dispatch(plain(&[GROUPS_WGSL, MATRICES_WGSL]), workgroups, &band, &result, given)
            }
        });
    }
    job.compute(dispatches)?;
    job.download(&result, out, Region::span(0..out.len()))?;
    penalty.map_or(Ok(()), |penalty| settle(op, penalty, job, out))
}

/// Has the host take a QR for each regression that the device has left unsettled.
fn settle<T: Element>(
    op: &GroupGram<'_, T>,
    penalty: f64,
    job: &mut Job<'_>,
    out: &mut [T],
) -> Result<()> {
    job.receive(out)?;
    let throttle = job.throttle();
    job.with_host_threads(|_| {
        let groups = out.par_chunks_mut(op.width()).enumerate();
        groups.filter(|(_, own)| own.iter().any(|it| it.is_nan())).for_each(|(group, own)| {
            op.settle(throttle, op.groups.entries_of(group), penalty, own);
        });
        throttle.cancel.check()
    })
}
