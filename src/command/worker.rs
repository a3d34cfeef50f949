//! `gemmdb worker`

use std::io::{self, Write};

use query::{Security, Worker, WorkerOptions};
use tokio::runtime::Builder;

use super::Result;
use super::arguments::WorkerRequest;
use super::tasks::database_on;
use crate::Error;

/// They only pass messages. The tasks run on the database's threads.
const NETWORK_THREADS: usize = 2;

pub fn serve(request: WorkerRequest) -> Result<()> {
    let WorkerRequest { listen, allow, adapter, settings, tls_cert, tls_key, trust_network } =
        request;
    let security = match tls_cert.zip(tls_key) {
        Some((certificate, key)) => Security::Tls { certificate, key },
        None if trust_network => Security::TrustedNetwork,
        None => Security::Loopback,
    };
    let options = WorkerOptions { listen, security, allowed: allow, settings };
    let database = database_on(adapter.as_deref())?;
    let threads = database.executor.within(tokio::runtime::Handle::current);
    let network = Builder::new_multi_thread()
        .worker_threads(NETWORK_THREADS)
        .thread_name("gemmdb-network")
        .enable_all()
        .build()?;
    network.block_on(async {
        let worker =
            Worker::bind(database.session.clone(), threads, &options).map_err(Error::from)?;
        writeln!(io::stdout(), "{}", worker.address())?;
        Ok(worker.serve().await.map_err(Error::from)?)
    })
}
