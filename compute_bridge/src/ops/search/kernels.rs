//! The GPU's search kernels, and the choice among them.

use super::bounds::COARSENESS_OF_F16;
use super::ending::Cells;
use super::round::{Hit, Room};
use super::{Formula, SCANNED_QUERIES, Search, codes, hook};
use crate::backend::{DEEPEST_TILE, Limits, MOST_TURNS, Shader};
use crate::ops::gemm::{PLAIN_TILES_WGSL, TILED_WGSL, Tiling};
use crate::ops::op::Kernel;
use crate::tensor::{Dtype, Element, Metric};

const SCREEN_WGSL: &str = include_str!("screen.wgsl");
const SCAN_WGSL: &str = include_str!("scan.wgsl");
const SCAN_CODES_WGSL: &str = include_str!("scan_codes.wgsl");
const TILE_ENDS_WGSL: &str = include_str!("tile_ends.wgsl");
const SIFT_WGSL: &str = include_str!("sift.wgsl");
const MATRICES_WGSL: &str = include_str!("matrices.wgsl");
const SCORE_WGSL: &str = include_str!("score.wgsl");
const LISTS_WGSL: &str = include_str!("lists.wgsl");
const CELLS_WGSL: &str = include_str!("cells.wgsl");
const RIVALS_WGSL: &str = include_str!("rivals.wgsl");
const CLEAR_WGSL: &str = include_str!("clear.wgsl");
const SUMS_WGSL: &str = include_str!("sums.wgsl");
const HALVES_WGSL: &str = include_str!("halves.wgsl");
pub(super) const SHADERS: &[&str] = &[
    SCREEN_WGSL,
    SCAN_WGSL,
    codes::WGSL,
    SCAN_CODES_WGSL,
    TILE_ENDS_WGSL,
    PLAIN_TILES_WGSL,
    TILED_WGSL,
    MATRICES_WGSL,
    SIFT_WGSL,
    SCORE_WGSL,
    hook::CORNERS_WGSL,
    LISTS_WGSL,
    CELLS_WGSL,
    RIVALS_WGSL,
    CLEAR_WGSL,
    SUMS_WGSL,
    HALVES_WGSL,
];

pub(super) const SCAN: Kernel<Variant> = Kernel { name: "topk_scan", variant: Some(Variant::Scan) };
pub(super) const NARROW_TILES: Kernel<Variant> =
    Kernel { name: "topk_narrow_tiles", variant: Some(Variant::Tiled(Tiling::NARROW)) };
pub(super) const LARGE_TILES: Kernel<Variant> =
    Kernel { name: "topk_large_tiles", variant: Some(Variant::Tiled(Tiling::LARGE)) };
pub(super) const MATRICES: Kernel<Variant> =
    Kernel { name: "topk_matrix_units", variant: Some(Variant::Matrices) };

pub(super) const NARROW_QUERIES: usize = 32;

const SCAN_THREADS: usize = 256;
const SCAN_LANES: usize = 8;
const CODE_LANES: usize = 4;
const SIFT_THREADS: usize = 256;
/// Of the shaders that give each thread one word.
pub(super) const EACH_THREADS: usize = 256;
const RIVAL_WORKGROUPS: usize = 2048;
/// Of rows, and of queries.
const MATRIX_TILE: (usize, usize) = (128, 128);
/// The norm of a vector in f16: far above its subnormals, and far below its largest value.
const MAGNITUDE_LOG2: usize = 10;

#[derive(Debug, Clone, Copy)]
pub enum Variant {
    Scan,
    Tiled(Tiling),
    Matrices,
    /// What [`Self::Scan`] becomes for a block that has codes.
    Codes,
    /// What follows [`Self::Matrices`] for cells: in f16 about a quarter of them have rivals.
    Rivals,
}

pub(super) fn best<T: Element>(search: &Search<'_, T>, limits: &Limits) -> Kernel<Variant> {
    let suits = |(fewest, kernel): &(usize, Kernel<Variant>)| {
        search.queries.rows() > *fewest
            && kernel.variant.is_some_and(|variant| variant.obstacle(search, limits).is_none())
    };
    let by_queries = [
        (if search.cells().is_some() { NARROW_QUERIES } else { SCANNED_QUERIES }, MATRICES),
        (NARROW_QUERIES, LARGE_TILES),
        (SCANNED_QUERIES, NARROW_TILES),
    ];
    by_queries.into_iter().find(suits).map_or(SCAN, |(_, kernel)| kernel)
}

pub(super) fn clearing_shader() -> Shader {
    Shader::new(Dtype::U32, &[CLEAR_WGSL]).number("THREADS", EACH_THREADS)
}

pub(super) fn summing_shader() -> Shader {
    Shader::new(Dtype::F32, &[SUMS_WGSL]).number("THREADS", EACH_THREADS)
}

pub(super) fn halving_shader() -> Shader {
    Shader::new(Dtype::F32, &[HALVES_WGSL])
        .number("THREADS", EACH_THREADS)
        .number("MAGNITUDE_LOG2", MAGNITUDE_LOG2)
}

impl Variant {
    /// A narrow tile is halved if that leaves room for all `queries`.
    pub(super) fn fitted_to(self, queries: usize) -> Self {
        match self {
            Self::Tiled(Tiling::NARROW) if queries <= Tiling::TALL.tile.1 => {
                Self::Tiled(Tiling::TALL)
            }
            _ => self,
        }
    }

    /// Whether it bounds the score of `search` itself. Tiles would inline that for each of a thread's
    /// 64 sums, which is very slow to compile.
    fn is_scored<T: Element>(self, search: &Search<'_, T>, limits: &Limits) -> bool {
        // A threshold on the distance and the query alone is all in the query's reach.
        let gains = |it: Formula<'_>| !search.is_threshold() || it.items.count > 0;
        !matches!(self, Self::Tiled(_))
            && search.score.is_some_and(|it| hook::suits(it.score, T::DTYPE, limits) && gains(it))
    }

    /// Whether the limits that it can compute are those of `search`.
    pub(super) fn can_sift<T: Element>(self, search: &Search<'_, T>, limits: &Limits) -> bool {
        search.score.is_none() || self.is_scored(search, limits)
    }

    /// Adds `score.wgsl`, and its hook.
    fn with_score<T: Element>(
        self,
        shader: Shader,
        search: &Search<'_, T>,
        limits: &Limits,
    ) -> Shader {
        let formula = search.score.filter(|_| self.is_scored(search, limits));
        shader
            .flag("SCORED", formula.is_some())
            .flag("L2", formula.is_some() && search.metric == Metric::L2)
            .number("ITEM_TERMS", formula.map_or(0, |it| it.items.count))
            .code(SCORE_WGSL)
            .code(&formula.map_or_else(hook::idle, |it| hook::generate(it.score)))
    }

    pub(super) fn sifting_shader<T: Element>(
        self,
        search: &Search<'_, T>,
        limits: &Limits,
    ) -> Shader {
        let shader = Shader::new(T::DTYPE, &[SIFT_WGSL]).number("THREADS", SIFT_THREADS).outputs(3);
        self.with_score(shader, search, limits)
    }

    pub(super) fn obstacle<T: Element>(
        self,
        search: &Search<'_, T>,
        limits: &Limits,
    ) -> Option<&'static str> {
        let Room { vectors, hits, .. } = self.room(search, limits);
        let queries = search.queries.rows();
        let has_sums = search.cells().is_some_and(|cells| cells.leaders.is_some());
        // Each cell has room for a second word, and the bounds on a group's sum take two such.
        let cells_per_group = if has_sums { queries.max(2) } else { queries };
        let has_room = |cells: Cells<'_>| {
            queries <= vectors.min(hits) && cells.len(cells_per_group) <= 3 * hits
        };
        match self {
            _ if has_sums && let Some(obstacle) = limits.loop_obstacle(queries) => Some(obstacle),
            _ if vectors == 0 || hits == 0 => Some("one vector exceeds the GPU's largest buffer"),
            _ if search.cells().is_some_and(|cells| !has_room(cells)) => {
                Some("the limits of all cells exceed the GPU's buffers")
            }
            Self::Scan | Self::Codes | Self::Rivals => {
                limits.loop_obstacle(search.width() / SCAN_LANES)
            }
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

    /// Of the nine buffers, and one for a score or for queries in f16, none is larger than the one for vectors. Each query also has its terms,
    /// and a count that takes the room of a hit.
    pub(super) fn room<T: Element>(self, search: &Search<'_, T>, limits: &Limits) -> Room {
        let bytes = limits.buffer_bytes(
            9 + usize::from(search.score.is_some()) + usize::from(matches!(self, Self::Matrices)),
        );
        let terms = search.score.map_or(8, |it| it.items.count.max(12 + 4 * it.queries.len()));
        Room {
            vectors: bytes / (search.width().max(terms) * size_of::<T>()),
            hits: bytes / size_of::<Hit>() / 2,
            coarseness: if matches!(self, Self::Matrices) { COARSENESS_OF_F16 } else { 0.0 },
            most_k_sifted: if self.can_sift(search, limits) { SIFT_THREADS / 2 } else { 0 },
        }
    }

    pub(super) fn shader<T: Element>(self, search: &Search<'_, T>, limits: &Limits) -> Shader {
        let (dtype, metric, width) = (T::DTYPE, search.metric, search.width());
        let scan = |files, lanes| {
            Shader::new(dtype, files).number("THREADS", SCAN_THREADS).number("LANES", lanes)
        };
        let (shader, unit) = match self {
            Self::Scan if width.is_multiple_of(4) => {
                (scan(&[SCREEN_WGSL, SCAN_WGSL], SCAN_LANES).number("UNIT_LEN", 4), "vec4<Real>")
            }
            Self::Scan => {
                (scan(&[SCREEN_WGSL, SCAN_WGSL], SCAN_LANES).number("UNIT_LEN", 1), "Real")
            }
            Self::Codes => {
                (scan(&[SCREEN_WGSL, codes::WGSL, SCAN_CODES_WGSL], CODE_LANES), "vec4<u32>")
            }
            Self::Rivals => (
                scan(&[SCREEN_WGSL, RIVALS_WGSL], SCAN_LANES)
                    .number("WORKGROUPS", RIVAL_WORKGROUPS),
                "vec4<Real>",
            ),
            Self::Tiled(tiling) => (
                tiling.shader(dtype, &[SCREEN_WGSL, TILE_ENDS_WGSL, PLAIN_TILES_WGSL, TILED_WGSL]),
                "Real",
            ),
            Self::Matrices => {
                let shader = Shader::new(dtype, &[SCREEN_WGSL, MATRICES_WGSL])
                    .enable("f16, wgpu_cooperative_matrix");
                let shader = shader.number("TILE_M", MATRIX_TILE.0).number("TILE_N", MATRIX_TILE.1);
                (shader.number("MAGNITUDE_LOG2", MAGNITUDE_LOG2), "vec4<Real>")
            }
        };
        let is_coarse = matches!(self, Self::Matrices);
        self.with_score(shader, search, limits)
            .alias("QueryUnit", if is_coarse { "vec4<f16>" } else { "Unit" })
            .flag("MARKS_CONTESTS", is_coarse)
            .flag("HAS_ROW_SLOTS", !matches!(self, Self::Rivals))
            .code(if search.cells().is_some() { CELLS_WGSL } else { LISTS_WGSL })
            .alias("Unit", unit)
            .flag("L1", metric == Metric::L1)
    }

    /// The pairs that a workgroup screens, those past the edges included.
    pub(super) fn pairs_per_workgroup(self) -> usize {
        match self {
            Self::Scan | Self::Rivals => SCAN_THREADS / SCAN_LANES,
            Self::Codes => SCAN_THREADS / CODE_LANES,
            Self::Tiled(Tiling { tile: (rows, queries), .. }) => rows * queries,
            Self::Matrices => MATRIX_TILE.0 * MATRIX_TILE.1,
        }
    }

    pub(super) fn workgroups(self, rows: usize, queries: usize) -> usize {
        match self {
            Self::Scan | Self::Codes => rows.div_ceil(self.pairs_per_workgroup()) * queries,
            Self::Tiled(tiling) => tiling.workgroups(rows, queries),
            Self::Matrices => rows.div_ceil(MATRIX_TILE.0) * queries.div_ceil(MATRIX_TILE.1),
            Self::Rivals => RIVAL_WORKGROUPS,
        }
    }
}

#[cfg(test)]
mod tests {
    use wgpu::naga;

    use super::*;
    use crate::ops::search::{Ending, FlatIndex, Grouping, ItemTerms, Order, PairList, Score};
    use crate::tensor::Function;

    /// No software adapter can run these.
    #[test]
    fn the_shaders_for_matrix_units_are_valid() {
        let (queries, list) = (FlatIndex::<f32>::new(8, Vec::new()).unwrap(), PairList::new(0));
        let plain = Search::<f32>::new(Metric::L2, Order::default(), 1, &queries, &[]).unwrap();
        let call = |value, &function: &Function| {
            let arguments = [value, Score::Query(0)].into_iter().take(function.parameters().len());
            Score::Call(function, arguments.collect())
        };
        let score = Function::ALL.iter().fold(Score::Rounded(Box::new(Score::Distance), 2), call);
        let formula =
            Formula { score: &score, items: &ItemTerms::default(), queries: &[Vec::new()] };
        let cells = Cells {
            groups: &Grouping::new(Vec::new()),
            is_per_query: false,
            keeps_ties: false,
            needs_distances: false,
            leaders: None,
        };
        let with_cells = plain.ending(Ending::Cells(cells), &list).unwrap();
        let searches = [plain, plain.scored(formula, &|_| Vec::new()).unwrap(), with_cells];
        let shaders = searches.map(|it| Variant::Matrices.shader(&it, &Limits::TYPICAL));
        let others = [Variant::Rivals.shader(&with_cells, &Limits::TYPICAL), halving_shader()];
        for source in shaders.iter().chain(&others).map(Shader::source) {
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
}
