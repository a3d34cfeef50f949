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

mod backend;
mod bridge;
mod ops;
mod program;
mod scheduler;
mod tensor;
pub mod tuning;

pub use algebra::SMALL_SIDE;
pub use platform::{Reading, Sensor};

pub use self::backend::{
    Adapter, Budget, Cancel, CancelOnDrop, Device, HostBuffer, MemoryAccount, Phases, Reservation,
    Targets, Throttle,
};
pub use self::backend::{DriverLayer, GpuOptions};
pub use self::bridge::{Bridge, BridgeOptions, Descent, DeviceStatus, Outputs};
pub use self::ops::{
    Betweenness, Bfs, Boundary, Candidates, Cdlp, Elimination, FilteredLists, FlatIndex, Gemm,
    Gram, Grid, Grouping, InvertedLists, Jaccard, KCore, Kernel, LabelTest, Labels, Leaders,
    Leiden, NO_COSINE, Neighbour, Network, Op, Order, PageRank, Part, Pattern, Probing, Qr,
    REGISTRY, RandomMatrix, RandomProduct, Reduce, Registration, SCANNED_QUERIES, Scc, Search,
    Selection, ShortestPaths, Spgemm, Spmm, Sssp, Stencil, StoredLists, Ties, Triangles, UNREACHED,
    Wcc, ranked_centroids, remoteness,
};
pub use self::ops::{
    Cells, Condition, Ending, ExactScores, Formula, ItemTerms, PairList, Queries, RowList, Score,
};
pub use self::ops::{Gathered, GroupGram, GroupSummary, PairFormula, PairSide, PairStep, PairSums};
pub use self::program::{
    Constant, Entries, Index, Method, Optimizer, Parameter, Recorded, Tape, Var,
};
pub use self::program::{Node, Program, Shape, Value, interpret};
pub use self::scheduler::{Capability, Decision, Estimator, Placement};
pub use self::tensor::{
    Csr, Data, Dense, Dtype, Element, Error, FloatType, Function, Matrix, Metric, OnGpu, Operand,
    Owner, Result, RowFunction, RowIndex, Scalar, Segment, graph, hashed, norm, steps,
};
pub use self::tuning::{Calibration, Crossover};

/// The text of every WGSL file.
pub fn shaders() -> Vec<&'static str> {
    ops::kernel_shaders().chain([tuning::CEILINGS_WGSL, backend::POISON_WGSL]).collect()
}
