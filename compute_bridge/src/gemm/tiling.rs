//! The shapes in which `tiled.wgsl` is used.

use crate::Dtype;
use crate::gpu::Shader;

pub(crate) const TILED_WGSL: &str = include_str!("tiled.wgsl");
pub(super) const TILE_K: usize = 8;

/// A workgroup computes `tile` sums, and each of its threads `blocks` blocks of 4 × 4.
#[derive(Debug, Clone, Copy)]
pub struct Tiling {
    pub(crate) tile: (usize, usize),
    blocks: (usize, usize),
}

impl Tiling {
    pub(crate) const LARGE: Self = Self { tile: (128, 128), blocks: (2, 2) };
    pub(crate) const SMALL: Self = Self { tile: (64, 64), blocks: (2, 1) };
    pub(crate) const TALL: Self = Self { tile: (128, 16), blocks: (1, 1) };
    pub(crate) const WIDE: Self = Self { tile: (16, 128), blocks: (1, 1) };

    /// Two stages, each with a padded tile of A and of B.
    pub(crate) fn stage_bytes(self, dtype: Dtype) -> usize {
        2 * TILE_K * (self.tile.0 + 4 + self.tile.1 + 4) * dtype.bytes()
    }

    pub(crate) fn shader(self, dtype: Dtype, files: &'static [&'static str]) -> Shader {
        Shader::new(dtype, files)
            .number("TILE_M", self.tile.0)
            .number("TILE_N", self.tile.1)
            .number("TILE_K", TILE_K)
            .number("BLOCKS_M", self.blocks.0)
            .number("BLOCKS_N", self.blocks.1)
    }

    pub(crate) fn workgroups(self, m: usize, n: usize) -> usize {
        m.div_ceil(self.tile.0) * n.div_ceil(self.tile.1)
    }
}
