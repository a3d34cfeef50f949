//! The shapes in which `tiled.wgsl` is used.

use crate::backend::{Limits, Shader};
use crate::tensor::Dtype;

pub(crate) const TILED_WGSL: &str = include_str!("tiled.wgsl");
pub(crate) const PRODUCTS_WGSL: &str = include_str!("products.wgsl");
pub(crate) const PLAIN_TILES_WGSL: &str = include_str!("plain_tiles.wgsl");

/// A workgroup computes `tile` sums, and each of its threads `blocks` blocks of 4 × 4.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tiling {
    pub(crate) tile: (usize, usize),
    blocks: (usize, usize),
    /// How far along k one stage reaches.
    pub(super) depth: usize,
}

impl Tiling {
    pub(crate) const LARGE: Self = Self::new((128, 128), (2, 2), 8);
    pub(super) const HALF: Self = Self::new((128, 64), (2, 2), 4);
    pub(crate) const SMALL: Self = Self::new((64, 64), (2, 1), 8);
    pub(crate) const NARROW: Self = Self::new((128, 32), (1, 1), 8);
    pub(crate) const TALL: Self = Self::new((128, 16), (1, 1), 8);
    pub(crate) const WIDE: Self = Self::new((16, 128), (1, 1), 8);

    /// The smallest tile that covers `m` × `n` sums, or else the best that fits the device. Equal sides get a square one.
    pub(crate) fn covering(m: usize, n: usize, dtype: Dtype, limits: &Limits) -> Self {
        let side = m.max(n).next_multiple_of(16);
        let best = match (m, n) {
            _ if side < Self::SMALL.tile.0 => Self::new((side, side), (1, 1), 8),
            (..=16, _) => Self::WIDE,
            (_, ..=16) => Self::TALL,
            (65.., 65..) => Self::LARGE,
            _ => Self::SMALL,
        };
        if best.fits(dtype, limits) { best } else { Self::SMALL }
    }

    const fn new(tile: (usize, usize), blocks: (usize, usize), depth: usize) -> Self {
        Self { tile, blocks, depth }
    }

    /// Two stages, each with a padded tile of A and of B.
    pub(crate) fn stage_bytes(self, dtype: Dtype) -> usize {
        2 * self.depth * (self.tile.0 + 4 + self.tile.1 + 4) * dtype.bytes()
    }

    pub(crate) fn fits(self, dtype: Dtype, limits: &Limits) -> bool {
        self.stage_bytes(dtype) <= limits.workgroup_memory_bytes
    }

    pub(crate) fn shader(self, dtype: Dtype, files: &'static [&'static str]) -> Shader {
        Shader::new(dtype, files)
            .number("TILE_M", self.tile.0)
            .number("TILE_N", self.tile.1)
            .number("TILE_K", self.depth)
            .number("BLOCKS_M", self.blocks.0)
            .number("BLOCKS_N", self.blocks.1)
    }

    pub(crate) fn workgroups(self, m: usize, n: usize) -> usize {
        m.div_ceil(self.tile.0) * n.div_ceil(self.tile.1)
    }
}
