//! The statements that change a table's rows.

mod copy_from;
mod insert;
mod merge;
mod update;
mod upsert;
