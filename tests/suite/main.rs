//! Tests of gemmdb as its users meet it. They are one binary, because each links DataFusion.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agreement;
mod api;
mod budgets;
mod caches;
mod cancelling;
mod clauses;
mod command_line;
mod cora;
mod crashes;
mod damage;
mod files;
mod graphs;
mod indexes;
mod kernels;
mod layers;
mod learning;
mod manual;
mod memory;
mod mistakes;
mod object_storage;
mod random_graphs;
mod random_losses;
mod random_products;
mod random_searches;
mod readers;
mod reference_figures;
mod scripts;
mod searches;
mod storage;
mod support;
mod text_files;
mod transactions;
mod tuning;
mod upstream;
mod workers;
