//! The operations. Each is a folder, and a line of [`REGISTRY`].

mod betweenness;
mod bfs;
mod cdlp;
mod elimination;
mod gemm;
mod gram;
mod group_gram;
mod grouped_gemm;
mod ivf;
mod jaccard;
mod kcore;
mod leiden;
pub(crate) mod map;
mod network;
mod op;
mod pagerank;
mod pair_sums;
mod paths;
mod qr;
mod random_product;
mod registration;
mod sample;
mod scatter;
mod scc;
mod search;
mod spgemm;
mod spmm;
mod sssp;
mod stage;
mod stencil;
mod triangles;
mod wcc;

pub use self::betweenness::Betweenness;
pub use self::bfs::{Bfs, UNREACHED};
pub use self::cdlp::Cdlp;
pub use self::elimination::Elimination;
pub use self::gemm::Gemm;
pub(crate) use self::gemm::{GemmShape, multiply_alone};
pub use self::gram::Gram;
pub use self::group_gram::{Gathered, GroupGram, GroupSummary};
pub(crate) use self::grouped_gemm::GroupedGemm;
pub use self::ivf::{
    Candidates, FilteredLists, InvertedLists, Probing, StoredLists, ranked_centroids, remoteness,
};
pub use self::jaccard::Jaccard;
pub use self::kcore::KCore;
pub use self::leiden::Leiden;
pub use self::map::NO_COSINE;
pub use self::network::Network;
pub(crate) use self::op::Work;
pub use self::op::{Kernel, Op};
pub use self::pagerank::PageRank;
pub use self::pair_sums::{PairFormula, PairSide, PairStep, PairSums};
pub use self::paths::ShortestPaths;
pub use self::qr::Qr;
pub use self::random_product::{RandomMatrix, RandomProduct};
pub use self::registration::Registration;
pub(crate) use self::registration::{Family, Template};
pub(crate) use self::sample::{Sample, SampleData, signed_value};
pub(crate) use self::scatter::Scatter;
pub use self::scc::Scc;
pub use self::search::{
    Cells, Condition, Ending, ExactScores, FlatIndex, Formula, Grouping, ItemTerms, LabelTest,
    Labels, Leaders, Neighbour, Order, PairList, Part, Queries, RowList, SCANNED_QUERIES, Score,
    Search, Selection, Ties,
};
pub(crate) use self::search::{MATRIX_UNITS_TRIAL, is_one_task};
pub use self::spgemm::{Pattern, Spgemm};
pub use self::spmm::{Reduce, Spmm};
pub use self::sssp::Sssp;
pub(crate) use self::stage::{Outline, Stage};
pub use self::stencil::{Boundary, Grid, Stencil};
pub use self::triangles::Triangles;
pub use self::wcc::Wcc;

/// Every operation. Calibration, the tuner and the conformance tests all go through this list.
///
/// The map comes first: its first operand has no owner, so its samples also measure the copies.
pub static REGISTRY: &[Registration] = &[
    map::REGISTRATION,
    gemm::REGISTRATION,
    grouped_gemm::REGISTRATION,
    gram::REGISTRATION,
    group_gram::REGISTRATION,
    elimination::REGISTRATION,
    qr::REGISTRATION,
    spmm::REGISTRATION,
    scatter::REGISTRATION,
    spgemm::REGISTRATION,
    random_product::REGISTRATION,
    search::REGISTRATION,
    ivf::REGISTRATION,
    pair_sums::REGISTRATION,
    stencil::REGISTRATION,
    pagerank::REGISTRATION,
    bfs::REGISTRATION,
    sssp::REGISTRATION,
    wcc::REGISTRATION,
    cdlp::REGISTRATION,
    scc::REGISTRATION,
    kcore::REGISTRATION,
    triangles::REGISTRATION,
    betweenness::REGISTRATION,
    jaccard::REGISTRATION,
    leiden::REGISTRATION,
    paths::REGISTRATION,
];

/// The WGSL that runs when an operation does.
pub(crate) fn kernel_shaders() -> impl Iterator<Item = &'static str> {
    REGISTRY.iter().flat_map(Registration::shaders).chain([crate::backend::RECEIPT_WGSL])
}
