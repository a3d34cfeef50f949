//! Both ends of the line to a worker. datafusion-distributed carries a task there and its rows back.
//! This adds what it lacks: a token, TLS, keep-alive, and the same shard for the same worker.

mod address;
mod assignment;
mod client;
mod credentials;
mod messages;
mod server;
mod task;

pub(crate) use self::assignment::{Piece, Shard, assign, preference};
pub(crate) use self::client::{Failure, Traffic, Worker};
pub(crate) use self::messages::{
    ParquetScan, Report, Request, Status, TableVersion, batches_from_ipc, to_ipc,
};
pub use self::server::Security;
pub(crate) use self::server::{Handler, Refusal, Server};
pub(crate) use self::task::Reply;
