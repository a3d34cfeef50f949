//! Tests of the bridge through its public interface.
#![allow(clippy::unwrap_used, clippy::panic)]

mod analytics;
mod budgets;
mod calibration;
mod cases;
mod conformance;
mod decompositions;
mod devices;
mod eliminations;
mod endings;
mod faults;
mod graph;
mod graph_cases;
mod group_grams;
mod matrix_programs;
mod pair_sums;
mod placement;
mod program_cases;
mod programs;
mod random_matrices;
mod searches;
mod stencils;
mod structure_cases;
mod support;
mod training;
mod tuning;
