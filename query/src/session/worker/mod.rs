//! `gemmdb worker`: a session that runs fragments of other processes' queries.

mod allowed;
mod tables;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;

use crate::planner::distribution::is_shared_setting;
use datafusion::common::{Result, plan_err};
use tokio::runtime::Handle;

use self::allowed::Allowed;
use self::tasks::Tasks;
use super::Session;
use crate::cluster::{Security, Server};

/// How a worker is started.
#[derive(Debug)]
pub struct WorkerOptions {
    /// A host and a port.
    pub listen: String,
    /// What protects its traffic.
    pub security: Security,
    /// The folders and URLs beneath which it may read.
    pub allowed: Vec<String>,
    /// Names and values, as for SET.
    pub settings: Vec<(String, String)>,
}

/// A worker that has bound its address.
pub struct Worker(Server);

impl Worker {
    /// Its tasks will run on the engine of `session` and on `threads`. The current runtime, which
    /// should be another, answers its calls.
    pub fn bind(session: Session, threads: Handle, options: &WorkerOptions) -> Result<Self> {
        for (name, value) in &options.settings {
            if is_shared_setting(name) && name != "compute.device" {
                return plan_err!(
                    "{name} could change an answer, so a worker takes it from the coordinator"
                );
            }
            session
                .shared
                .context
                .state_ref()
                .write()
                .config_mut()
                .options_mut()
                .set(name, value)?;
        }
        let tasks = Tasks::new(session, threads, Allowed::new(&options.allowed)?);
        Server::bind(&options.listen, &options.security, Arc::new(tasks)).map(Self)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Serves until the process ends.
    pub async fn serve(self) -> Result<()> {
        self.0.serve().await
    }
}
