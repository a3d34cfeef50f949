//! The six algorithms of LDBC Graphalytics, over nodes that are numbered from 0.
//!
//! Those that give a whole number for each node need no f64. Their result has the type f32 for
//! its size alone, and [`whole_numbers`] reads it.

mod bfs;
mod cdlp;
mod frontier;
mod lcc;
mod network;
mod pagerank;
mod sssp;
mod wcc;

pub use self::bfs::{Bfs, UNREACHED};
pub use self::cdlp::Cdlp;
pub use self::lcc::Lcc;
pub use self::network::Network;
pub use self::pagerank::PageRank;
pub use self::sssp::Sssp;
pub use self::wcc::Wcc;

/// Fewer nodes than this are not worth handing to another thread.
const NODES_PER_TASK: usize = 1024;

/// The result of [`Bfs`], [`Wcc`] or [`Cdlp`].
pub fn whole_numbers(result: &[f32]) -> &[u32] {
    bytemuck::cast_slice(result)
}
