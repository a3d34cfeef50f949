//! Runs products, vector searches, graph algorithms and training on a GPU or on the CPU, whichever is measured faster.
//!
//! A [`Bridge`] owns the threads, the device and the measurements. It takes operations over plain
//! slices ([`Gemm`], [`Spmm`], [`Search`]), and answers each with a [`Decision`] that says where it
//! ran and why.
//!
//! ```
//! use compute_bridge::{Bridge, Gemm, Matrix, Placement};
//!
//! let a = Matrix::new(&[2.0f32, 3.0], 1, 2)?;
//! let b = Matrix::new(&[4.0f32, 5.0], 2, 1)?;
//! let (product, decision) = Bridge::default().run(&Gemm::new(a, b)?, Placement::Auto)?;
//! assert_eq!(*product, [23.0]);
//! assert_eq!(decision.op, "gemm");
//! # Ok::<(), compute_bridge::Error>(())
//! ```

mod activation;
pub mod analytics;
mod bridge;
mod budgets;
mod calibration;
mod capabilities;
mod chain;
mod choice;
mod decision;
mod distance;
mod element;
mod error;
mod execution;
mod experience;
pub mod gcn;
mod gemm;
mod gpu;
pub mod graph;
mod host_memory;
mod machine;
mod matrix;
mod op;
mod options;
mod pace;
mod pair_products;
mod placement;
mod search;
mod spgemm;
mod spmm;
mod steps;
pub mod tuning;

pub use activation::Activation;
pub use bridge::{Bridge, DeviceStatus};
pub use budgets::{Budget, Targets};
pub use calibration::{Calibration, Crossover};
pub use capabilities::Capability;
pub use chain::Link;
pub use decision::{Decision, Device, Phases};
pub use distance::{Metric, norm};
pub use element::{Dtype, Element};
pub use error::{Error, Result};
pub use gemm::Gemm;
pub use gpu::Adapter;
pub use host_memory::HostBuffer;
pub use matrix::{Matrix, Owner};
pub use op::{Kernel, Op};
pub use options::{BridgeOptions, Fault, MemoryAccount, Reservation};
pub use pace::{Cancel, Pace};
pub use pair_products::PairProducts;
pub use placement::Placement;
pub use platform::{Reading, Sensor};
pub use search::{Labels, Neighbour, Order, Part, Search, Selection, Shelf, Ties};
pub use spgemm::{Pattern, Spgemm};
pub use spmm::{Csr, Reduce, Spmm};
pub use steps::steps;

/// The text of every WGSL file.
pub fn shaders() -> Vec<&'static str> {
    use analytics::{Bfs, PageRank, Sssp, Wcc};
    let products = [Gemm::<f32>::SHADERS, Spmm::<f32>::SHADERS, PairProducts::<f32>::SHADERS];
    let graphs = [PageRank::SHADERS, Bfs::SHADERS, Sssp::SHADERS, Wcc::SHADERS];
    let others =
        [Activation::<f32>::SHADERS, Search::<f32>::SHADERS, gcn::Training::<f32>::SHADERS];
    [&products[..], &graphs, &others, &[tuning::SHADERS, &[gpu::RECEIPT_WGSL]]].concat().concat()
}
