//! The GPU's search kernels, and the choice among them.

use super::round::{Hit, Room};
use super::{SCANNED_QUERIES, Search};
use crate::backend::{DEEPEST_TILE, Limits, MOST_TURNS, Shader};
use crate::ops::gemm::{TILED_WGSL, Tiling};
use crate::ops::op::Kernel;
use crate::tensor::{Dtype, Element, Metric};

const SCREEN_WGSL: &str = include_str!("screen.wgsl");
const SCAN_WGSL: &str = include_str!("scan.wgsl");
const TILE_ENDS_WGSL: &str = include_str!("tile_ends.wgsl");
const SIFT_WGSL: &str = include_str!("sift.wgsl");
const MATRICES_WGSL: &str = include_str!("matrices.wgsl");
pub(super) const SHADERS: &[&str] =
    &[SCREEN_WGSL, SCAN_WGSL, TILE_ENDS_WGSL, TILED_WGSL, MATRICES_WGSL, SIFT_WGSL];

pub(super) const SCAN: Kernel<Variant> = Kernel { name: "topk_scan", variant: Some(Variant::Scan) };
pub(super) const NARROW_TILES: Kernel<Variant> =
    Kernel { name: "topk_narrow_tiles", variant: Some(Variant::Tiled(Tiling::TALL)) };
pub(super) const LARGE_TILES: Kernel<Variant> =
    Kernel { name: "topk_large_tiles", variant: Some(Variant::Tiled(Tiling::LARGE)) };
pub(super) const MATRICES: Kernel<Variant> =
    Kernel { name: "topk_matrix_units", variant: Some(Variant::Matrices) };

pub(super) const NARROW_QUERIES: usize = 32;
const SCAN_THREADS: usize = 256;
const SCAN_LANES: usize = 8;
const SIFT_THREADS: usize = 256;
/// Both of rows and of queries.
const MATRIX_TILE: usize = 128;

#[derive(Debug, Clone, Copy)]
pub enum Variant {
    Scan,
    Tiled(Tiling),
    Matrices,
}

pub(super) fn best<T: Element>(search: &Search<'_, T>, limits: &Limits) -> Kernel<Variant> {
    let suits = |(fewest, kernel): &(usize, Kernel<Variant>)| {
        search.queries.rows() > *fewest
            && kernel.variant.is_some_and(|variant| variant.obstacle(search, limits).is_none())
    };
    let by_queries = [
        (SCANNED_QUERIES, MATRICES),
        (NARROW_QUERIES, LARGE_TILES),
        (SCANNED_QUERIES, NARROW_TILES),
    ];
    by_queries.into_iter().find(suits).map_or(SCAN, |(_, kernel)| kernel)
}

pub(super) fn sifting_shader(dtype: Dtype) -> Shader {
    Shader::new(dtype, &[SIFT_WGSL]).number("THREADS", SIFT_THREADS).outputs(3)
}

impl Variant {
    pub(super) fn obstacle<T: Element>(
        self,
        search: &Search<'_, T>,
        limits: &Limits,
    ) -> Option<&'static str> {
        let Room { vectors, hits, .. } = self.room::<T>(search.width(), limits);
        match self {
            _ if vectors == 0 || hits == 0 => Some("one vector exceeds the GPU's largest buffer"),
            Self::Scan => limits.loop_obstacle(search.width() / SCAN_LANES),
            // Beside the stages lie up to four terms for each row and for each query.
            Self::Tiled(tiling @ Tiling { tile: (m, n), .. }) => {
                let bytes = tiling.stage_bytes(T::DTYPE) + 4 * (m + n) * size_of::<T>();
                (bytes > limits.workgroup_memory_bytes)
                    .then_some("the GPU has too little workgroup memory")
                    .or(limits.loop_obstacle(search.width() * MOST_TURNS / DEEPEST_TILE))
            }
            Self::Matrices => {
                let suits = T::DTYPE == Dtype::F32
                    && search.metric != Metric::L1
                    && search.width().is_multiple_of(4);
                (!suits || !limits.has_matrix_units)
                    .then_some("the GPU has no matrix units for this search")
            }
        }
    }

    /// Of the nine buffers, none is larger than the one for vectors. Each query also has eight terms,
    /// and a count that takes the room of a hit.
    pub(super) fn room<T>(self, width: usize, limits: &Limits) -> Room {
        let bytes = limits.buffer_bytes(9);
        Room {
            vectors: bytes / (width.max(8) * size_of::<T>()),
            hits: bytes / size_of::<Hit>() / 2,
            rounds_to_f16: matches!(self, Self::Matrices),
            most_k_sifted: SIFT_THREADS / 2,
        }
    }

    pub(super) fn shader(self, dtype: Dtype, metric: Metric, width: usize) -> Shader {
        let (shader, is_vec4) = match self {
            Self::Scan => {
                let shader = Shader::new(dtype, &[SCREEN_WGSL, SCAN_WGSL]);
                (
                    shader.number("THREADS", SCAN_THREADS).number("LANES", SCAN_LANES),
                    width.is_multiple_of(4),
                )
            }
            Self::Tiled(tiling) => {
                (tiling.shader(dtype, &[SCREEN_WGSL, TILE_ENDS_WGSL, TILED_WGSL]), false)
            }
            Self::Matrices => {
                let shader = Shader::new(dtype, &[SCREEN_WGSL, MATRICES_WGSL])
                    .enable("f16, wgpu_cooperative_matrix");
                (shader.number("TILE_M", MATRIX_TILE).number("TILE_N", MATRIX_TILE), true)
            }
        };
        shader
            .alias("Unit", if is_vec4 { "vec4<Real>" } else { "Real" })
            .number("UNIT_LEN", if is_vec4 { 4 } else { 1 })
            .flag("L1", metric == Metric::L1)
    }

    /// The pairs that a workgroup screens, those past the edges included.
    pub(super) fn pairs_per_workgroup(self) -> usize {
        match self {
            Self::Scan => SCAN_THREADS / SCAN_LANES,
            Self::Tiled(Tiling { tile: (rows, queries), .. }) => rows * queries,
            Self::Matrices => MATRIX_TILE * MATRIX_TILE,
        }
    }

    pub(super) fn workgroups(self, rows: usize, queries: usize) -> usize {
        match self {
            Self::Scan => rows.div_ceil(SCAN_THREADS / SCAN_LANES) * queries,
            Self::Tiled(tiling) => tiling.workgroups(rows, queries),
            Self::Matrices => rows.div_ceil(MATRIX_TILE) * queries.div_ceil(MATRIX_TILE),
        }
    }
}

#[cfg(test)]
mod tests {
    use wgpu::naga;

    use super::*;

    /// No software adapter can run this one.
    #[test]
    fn the_shader_for_matrix_units_is_valid() {
        let source = Variant::Matrices.shader(Dtype::F32, Metric::L2, 8).source();
        let module = naga::front::wgsl::parse_str(&source)
            .map_err(|cause| cause.emit_to_string(&source))
            .unwrap();
        let mut validator = naga::valid::Validator::new(
            naga::valid::ValidationFlags::all(),
            naga::valid::Capabilities::all(),
        );
        validator.validate(&module).unwrap();
    }
}
