//! A worker's end of the line.

use std::fmt::Debug;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use compute_bridge::Cancel;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};
use tokio::runtime::Handle;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::{Router, TcpIncoming};
use tonic::transport::{Identity, ServerTlsConfig};

use super::client::{PATIENCE, PING_INTERVAL, root_cause};
use super::credentials::Credentials;
use super::messages::{Report, Request};
use super::task::{Reply, TaskCodec, TaskExec};

/// What keeps a worker's traffic from others on the network.
#[derive(Debug, Clone)]
pub enum Security {
    /// It listens on loopback alone.
    Loopback,
    /// TLS, with a chain of certificates and their key in PEM files.
    #[allow(missing_docs)]
    Tls { certificate: PathBuf, key: PathBuf },
    /// Nothing.
    TrustedNetwork,
}

/// What runs a worker's tasks.
#[async_trait]
pub(crate) trait Handler: Debug + Send + Sync {
    /// They are not those that answer pings, so a busy worker is never taken for a dead one.
    fn threads(&self) -> &Handle;

    async fn run(
        &self,
        request: Request,
        reply: &mut Reply,
        cancel: &Cancel,
    ) -> Result<Report, Refusal>;
}

pub(crate) enum Refusal {
    /// The request must come again, with the manifests of its tables.
    LacksTables,
    Failed(DataFusionError),
}

impl From<DataFusionError> for Refusal {
    fn from(cause: DataFusionError) -> Self {
        Self::Failed(cause)
    }
}

pub(crate) struct Server {
    pub address: SocketAddr,
    listener: TcpIncoming,
    router: Router,
}

impl Server {
    /// Binds to `address`, on the current tokio runtime.
    pub fn bind(address: &str, security: &Security, handler: Arc<dyn Handler>) -> Result<Self> {
        Self::bind_with(Credentials::from_environment()?, address, security, handler)
    }

    pub(super) fn bind_with(
        credentials: Credentials,
        address: &str,
        security: &Security,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let failure = |cause| exec_datafusion_err!("cannot listen on {address}: {cause}");
        let wanted = address.to_socket_addrs().map_err(failure)?.min();
        let wanted = wanted.ok_or_else(|| failure(std::io::ErrorKind::NotFound.into()))?;
        let server = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PATIENCE));
        let mut server = match security {
            Security::Loopback if !wanted.ip().is_loopback() => {
                return plan_err!(
                    "other machines can reach {address}; give --tls-cert and --tls-key, \
                     or --trust-network to send the token and the rows in the clear"
                );
            }
            Security::Tls { certificate, key } => {
                let identity = Identity::from_pem(read(certificate)?, read(key)?);
                let tls = ServerTlsConfig::new().identity(identity).timeout(PATIENCE);
                server.tls_config(tls).map_err(|cause| {
                    exec_datafusion_err!(
                        "cannot use the certificate and its key: {}",
                        root_cause(&cause)
                    )
                })?
            }
            Security::Loopback | Security::TrustedNetwork => server,
        };
        let admit =
            move |call: tonic::Request<()>| credentials.admit(call.metadata()).map(|()| call);
        let service = InterceptedService::new(engine(handler).into_worker_server(), admit);
        let listener = TcpIncoming::bind(wanted).map_err(failure)?.with_nodelay(Some(true));
        let address = listener.local_addr().map_err(failure)?;
        Ok(Self { address, listener, router: server.add_service(service) })
    }

    pub async fn serve(self) -> Result<()> {
        let outcome = self.router.serve_with_incoming(self.listener).await;
        outcome.map_err(|cause| exec_datafusion_err!("the worker stopped: {}", root_cause(&cause)))
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|it| exec_datafusion_err!("cannot read {}: {it}", path.display()))
}

/// A worker that runs tasks alone. It would otherwise run any of DataFusion's plans, on any file.
fn engine(handler: Arc<dyn Handler>) -> Worker {
    fn only_tasks(event: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
        match <dyn ExecutionPlan>::is::<TaskExec>(&*event.plan) {
            true => Ok(WorkerPlanRewriteEventResponse::new(event.plan)),
            false => plan_err!("a worker does not run {}", event.plan.name()),
        }
    }
    Worker::from_session_builder(move |mut call: WorkerQueryContext| {
        let config = (call.builder.config().take().unwrap_or_default())
            .with_distributed_user_codec(TaskCodec(Some(handler.clone())))
            .with_distributed_worker_plan_rewrite_handler(only_tasks);
        // A task is planned in the handler's own session, so this one needs no functions.
        let mut bare = SessionStateBuilder::new().with_config(config);
        *bare.runtime_env() = call.builder.runtime_env().take();
        std::future::ready(Ok(bare.build()))
    })
}
