//! The coordinator's end of the line to one worker.

use std::error::Error;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, DistributedExec, DistributedExt, DistributedMetricsFormat, NetworkBoundary,
    NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse, Stage, WorkerChannel,
    rewrite_distributed_plan_with_metrics,
};
use futures::TryStreamExt;
use parking_lot::Mutex;
use prost::Message;
use tonic::Code;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use url::Url;

use super::address::Address;
use super::credentials::Credentials;
use super::messages::{Report, Request, Status, batches_from_ipc};
use super::server::read;
use super::task::{FAILED, LACKS_TABLES, TaskCodec, TaskExec, report_in, streams_in};

pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Whoever leaves a connection or a ping unanswered for this long is given up.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// Names a PEM file with the authority that has signed the workers' certificates.
const AUTHORITY_VARIABLE: &str = "GEMMDB_CLUSTER_CA";

type Plan = Arc<dyn ExecutionPlan>;

/// Why a task gave no complete answer.
pub(crate) enum Failure {
    /// Another worker may do better.
    Unreachable(String),
    LacksTables,
    Final(DataFusionError),
}

/// What has passed between this process and a worker.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub tasks: usize,
    pub bytes_sent: usize,
    pub bytes_received: usize,
}

pub(crate) struct Worker {
    address: Address,
    credentials: Credentials,
    endpoint: Endpoint,
    /// It connects at its first use, and again after a break.
    channel: OnceLock<Channel>,
    /// While it is taken for dead, when to look at it again.
    next_probe: Mutex<Option<Instant>>,
    traffic: Mutex<Traffic>,
}

impl Worker {
    /// The workers of a list with commas, each once. None is contacted yet.
    pub fn list(text: &str) -> Result<Vec<Arc<Self>>> {
        let mut workers = Vec::<Arc<Self>>::new();
        for address in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let worker = Self::new(address.parse()?, Credentials::from_environment()?)?;
            if workers.iter().all(|other| other.address.url != worker.address.url) {
                workers.push(worker);
            }
        }
        Ok(workers)
    }

    fn new(address: Address, credentials: Credentials) -> Result<Arc<Self>> {
        let invalid = |cause| exec_datafusion_err!("worker {address}: {}", root_cause(&cause));
        let mut endpoint = Endpoint::from_shared(address.url.to_string())
            .map_err(invalid)?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE);
        if address.url.scheme() == "https" {
            let tls = ClientTlsConfig::new().timeout(PATIENCE);
            let tls = match std::env::var_os(AUTHORITY_VARIABLE) {
                Some(path) => tls.ca_certificate(Certificate::from_pem(read(Path::new(&path))?)),
                None => tls.with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(invalid)?;
        }
        let (channel, next_probe, traffic) = Default::default();
        Ok(Arc::new(Self { address, credentials, endpoint, channel, next_probe, traffic }))
    }

    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock()
    }

    /// Whether its last call reached it. If not, it is probed now and then, while queries go on without it.
    pub fn is_up(self: &Arc<Self>) -> bool {
        let Some(next_probe) = &mut *self.next_probe.lock() else { return true };
        if *next_probe <= Instant::now() {
            *next_probe = Instant::now() + 2 * PATIENCE;
            let worker = self.clone();
            tokio::spawn(async move { worker.status().await.is_ok() });
        }
        false
    }

    /// Its status, or why it gives none.
    pub async fn status(&self) -> Result<Status, String> {
        match self.call(Request::default(), &TaskContext::default(), |_| Ok(())).await {
            Ok(Report { status: Some(status), .. }) => Ok(status),
            Ok(_) | Err(Failure::LacksTables) => Err("it gave no status".into()),
            Err(Failure::Unreachable(cause)) => Err(cause),
            Err(Failure::Final(cause)) => Err(cause.message().into()),
        }
    }

    /// Runs a task, and hands its rows to `take`. They count only if it then succeeds.
    pub async fn call(
        &self,
        request: Request,
        context: &TaskContext,
        take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Report, Failure> {
        let outcome = self.exchange(request, context, take).await;
        let is_dead = matches!(outcome, Err(Failure::Unreachable(_)));
        *self.next_probe.lock() = is_dead.then(|| Instant::now() + PING_INTERVAL);
        outcome
    }

    async fn exchange(
        &self,
        request: Request,
        context: &TaskContext,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Report, Failure> {
        let (bytes_sent, is_task) = (request.encoded_len(), !request.plan.is_empty());
        let (plan, context) = self.stage(request, context).map_err(Failure::Final)?;
        let mut envelopes = plan.execute(0, context).map_err(Failure::Final)?;
        let (mut rows, mut bytes_received) = (0, 0);
        while let Some(envelope) = envelopes.try_next().await.map_err(|cause| self.judge(&cause))? {
            for stream in streams_in(&envelope) {
                bytes_received += stream.len();
                for batch in batches_from_ipc(stream).map_err(Failure::Final)?.1 {
                    rows += batch.num_rows();
                    take(batch).map_err(Failure::Final)?;
                }
            }
        }
        let measured =
            rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::Aggregated);
        let measured = tokio::time::timeout(PATIENCE, measured).await.ok().and_then(Result::ok);
        let report = measured
            .and_then(|plan| report_in(&plan.children().pop()?.children().pop()?.metrics()?))
            .filter(|report| report.rows == rows)
            .ok_or_else(|| Failure::Unreachable("its answer broke off".into()))?;
        if is_task {
            let mut traffic = self.traffic.lock();
            traffic.tasks += 1;
            traffic.bytes_sent += bytes_sent;
            traffic.bytes_received += bytes_received;
        }
        Ok(report)
    }

    /// A stage of one task, on this worker. Each task has a stage of its own so that it can be retried alone.
    fn stage(&self, request: Request, given: &TaskContext) -> Result<(Plan, Arc<TaskContext>)> {
        let line = NetworkCoalesceExec::try_new(TaskExec::plan(request, None), 1, 1)?;
        let Stage::Local(mut stage) = line.input_stage().clone() else {
            return internal_err!("a new stage is remote");
        };
        stage.query_id = uuid::Uuid::new_v4();
        let plan = DistributedExec::new(line.with_input_stage(Stage::Local(stage))?);
        let url = self.address.url.clone();
        let route =
            move |_: RouteTasksEvent<'_>| Some(Ok(RouteTasksEventResponse::new(vec![url.clone()])));
        let channel = self.channel.get_or_init(|| self.endpoint.connect_lazy());
        let config = SessionConfig::new()
            .with_distributed_channel_resolver(Line(channel.clone()))
            .with_distributed_route_tasks_handler(route)
            .with_distributed_user_codec(TaskCodec(None))
            .with_distributed_passthrough_headers(self.credentials.headers().into_headers())?
            // Floats do not compress.
            .with_distributed_compression(None)?;
        let (session, scalar, higher_order, aggregate, window) = Default::default();
        let runtime = given.runtime_env();
        let context = TaskContext::new(
            None,
            session,
            config,
            scalar,
            higher_order,
            aggregate,
            window,
            runtime,
        );
        Ok((Arc::new(plan.with_metrics_collection(true)), Arc::new(context)))
    }

    /// Whose fault `failure` is.
    fn judge(&self, failure: &DataFusionError) -> Failure {
        let named = |cause: &str| format!("worker {self}: {cause}");
        let chain = || std::iter::successors(Some(failure as &dyn Error), |&it| it.source());
        let is_within = |wanted: &str| {
            let context = |it: &DataFusionError| matches!(it, DataFusionError::Context(own, _) if own == wanted);
            chain().any(|it| it.downcast_ref().is_some_and(context))
        };
        match (failure.find_root(), chain().find_map(|it| it.downcast_ref::<tonic::Status>())) {
            _ if is_within(LACKS_TABLES) => Failure::LacksTables,
            (DataFusionError::ResourcesExhausted(cause), _) if is_within(FAILED) => {
                Failure::Final(DataFusionError::ResourcesExhausted(named(cause)))
            }
            (root, _) if is_within(FAILED) => {
                Failure::Final(DataFusionError::Execution(named(&root.message())))
            }
            (_, Some(it))
                if matches!(it.code(), Code::Unauthenticated | Code::FailedPrecondition) =>
            {
                Failure::Final(DataFusionError::Execution(named(it.message())))
            }
            (_, Some(status)) => {
                Failure::Unreachable(status.source().map_or(status.message().into(), root_cause))
            }
            (root, None) => Failure::Unreachable(root.message().into()),
        }
    }
}

/// The innermost cause of `failure`. The outer ones of a network say only "transport error".
pub(super) fn root_cause(failure: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(failure), |&it| it.source()).last().unwrap_or(failure).to_string()
}

struct Line(Channel);

#[async_trait]
impl ChannelResolver for Line {
    async fn get_worker_client_for_url(&self, _: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.0.clone())))
    }
}

impl Hash for Worker {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.url.hash(state);
    }
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.address).finish()
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Handle;

    use super::*;
    use crate::cluster::{Handler, Refusal, Reply, Security, Server};

    /// Counts the requests that reach it.
    #[derive(Debug)]
    struct Counter(Handle, Mutex<usize>);

    #[async_trait]
    impl Handler for Counter {
        fn threads(&self) -> &Handle {
            &self.0
        }

        async fn run(
            &self,
            _: Request,
            _: &mut Reply,
            _: &compute_bridge::Cancel,
        ) -> Result<Report, Refusal> {
            *self.1.lock() += 1;
            let status = Status { adapter: None, threads: 1, running_tasks: 0, vram_used: None };
            Ok(Report { status: Some(status), ..Report::default() })
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn only_a_caller_with_the_token_and_the_version_reaches_the_handler() {
        let with = |token: &str, version| Credentials { token: token.into(), version };
        let counter = Arc::new(Counter(Handle::current(), Mutex::new(0)));
        let server = Server::bind_with(
            with("sesame", "1"),
            "127.0.0.1:0",
            &Security::Loopback,
            counter.clone(),
        );
        let server = server.unwrap();
        let address: Address = server.address.to_string().parse().unwrap();
        tokio::spawn(server.serve());
        let ask = async |it| Worker::new(address.clone(), it).unwrap().status().await.err();
        let token = format!("worker {address}: it has another GEMMDB_CLUSTER_TOKEN");
        assert_eq!(ask(with("sesam", "1")).await, Some(token.clone()));
        assert_eq!(ask(with("barley", "2")).await, Some(token));
        let version = format!("worker {address}: it runs gemmdb 1, and this process runs 2");
        assert!(ask(with("sesame", "2")).await.unwrap().starts_with(&version));
        assert_eq!(*counter.1.lock(), 0);
        assert_eq!(ask(with("sesame", "1")).await, None);
        assert_eq!(*counter.1.lock(), 1);
    }
}
