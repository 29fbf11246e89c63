//! What the control thread does: reaches the coordinator, joins, and then reads the stream. If the
//! stream breaks, it looks for a coordinator at the same address for as long as the rank lives.

use std::cell::OnceCell;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use farwin_engine::{Error, ErrorClass, Result, ensure, error};
use farwin_proto::Token;
use farwin_proto::v1::coordinator_client::CoordinatorClient;
use farwin_proto::v1::{
    CoordinatorMessage, GiveUp, RankMessage, Started, coordinator_message, rank_message,
};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Request, Status, Streaming};

use super::dial::{Dialler, flattened, root_cause};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::{Joining, sentinel, wire};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long past the deadline the coordinator has to say which ranks are missing.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(2);
/// Stands for "never" without overflowing the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a rank has once the job has started.
pub struct Admission {
    pub started: Started,
    pub local_address: IpAddr,
}

/// What it takes to get in.
struct Credentials {
    dialler: Dialler,
    token: Token,
    sentinel: OnceCell<u32>,
}

struct Connection {
    admission: Admission,
    incoming: Streaming<CoordinatorMessage>,
    outgoing: UnboundedSender<rank_message::Kind>,
}

/// Why an attempt to join failed.
enum Setback {
    /// The coordinator is not up, or went down. It may yet come.
    Unreachable(String),
    Refused(Status),
}

/// Joins, reports the outcome, and fills `inbox` until the stream ends or `stopped` resolves.
pub fn carry(
    joining: &Joining,
    inbox: &Inbox,
    outbox: &Arc<Outbox>,
    report: &mpsc::Sender<Result<Admission>>,
    stopped: oneshot::Receiver<()>,
) {
    let _close = CloseOnExit(inbox);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime =
        match builder.thread_name("farwin-report").max_blocking_threads(2).enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => {
                let _ = report.send(Err(error!(Other, "cannot start the control plane: {cause}")));
                return;
            }
        };
    let attend = async {
        match join(joining).await {
            Ok((credentials, Connection { admission, incoming, outgoing })) => {
                let run = admission.started.run.clone();
                outbox.connect(outgoing);
                let _ = report.send(Ok(admission));
                let cause = stay(joining, &credentials, &run, incoming, inbox, outbox).await;
                let address = joining.coordinator.escape_debug();
                inbox.close(error!(Other, "lost the coordinator at {address}: {cause}"));
            }
            Err(error) => drop(report.send(Err(error))),
        }
    };
    runtime.block_on(async {
        tokio::select! {
            () = attend => {}
            _ = stopped => {}
        }
    });
    // Dropping the runtime would wait for a name lookup, which cannot be cancelled.
    runtime.shutdown_background();
}

/// Leaves nobody waiting, even if the departure listener panics.
struct CloseOnExit<'a>(&'a Inbox);

impl Drop for CloseOnExit<'_> {
    fn drop(&mut self) {
        self.0.close(error!(Other, "the control thread has ended"));
    }
}

/// Reads one stream after another, and gives the reason why there will be no more.
async fn stay(
    joining: &Joining,
    credentials: &Credentials,
    run: &[u8],
    mut incoming: Streaming<CoordinatorMessage>,
    inbox: &Inbox,
    outbox: &Arc<Outbox>,
) -> String {
    loop {
        let mut setback = read(incoming, inbox, outbox).await;
        outbox.disconnect();
        let mut pause = FIRST_PAUSE;
        let connection = loop {
            match setback {
                Setback::Refused(status) => return status.message().into(),
                Setback::Unreachable(cause) if !inbox.can_resume() => return cause,
                Setback::Unreachable(cause) => {
                    tracing::debug!(cause, "looking for the coordinator")
                }
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            match attempt(joining, credentials, run, Instant::now() + LONGEST_TIMEOUT).await {
                Ok(connection) => break connection,
                Err(next) => setback = next,
            }
        };
        tracing::info!("the coordinator is back");
        outbox.connect(connection.outgoing);
        inbox.note_reconnected();
        incoming = connection.incoming;
    }
}

async fn read(
    mut incoming: Streaming<CoordinatorMessage>,
    inbox: &Inbox,
    outbox: &Arc<Outbox>,
) -> Setback {
    loop {
        let kind = match incoming.message().await {
            Ok(Some(message)) => message.kind,
            Ok(None) => {
                inbox.is_dismissed.store(!inbox.can_resume(), Relaxed);
                return Setback::Unreachable("it closed the stream".into());
            }
            Err(status) => return status.into(),
        };
        if let Some(Err(fault)) = kind.map(|kind| inbox.deliver(kind, outbox)) {
            return Setback::Refused(Status::internal(fault));
        }
    }
}

async fn join(joining: &Joining) -> Result<(Credentials, Connection)> {
    let token = Token::new(&joining.token).map_err(|cause| error!(Arg, "FARWIN_TOKEN: {cause}"))?;
    let address = joining.coordinator.trim();
    let credentials = Credentials {
        dialler: Dialler::new(address, &token, None)?,
        token,
        sentinel: OnceCell::new(),
    };
    let deadline = Instant::now() + joining.timeout.min(LONGEST_TIMEOUT);
    let mut pause = FIRST_PAUSE;
    loop {
        let attempt = attempt(joining, &credentials, &[], deadline);
        let cause = match timeout_at(deadline + VERDICT_TIMEOUT, attempt).await {
            Ok(Ok(connection)) => return Ok((credentials, connection)),
            Ok(Err(Setback::Refused(status))) => return Err(refusal(joining, &status)),
            Ok(Err(Setback::Unreachable(cause))) => cause,
            Err(_) => "it does not answer".into(),
        };
        let remaining = deadline.saturating_duration_since(Instant::now());
        ensure!(
            !remaining.is_zero(),
            Other,
            "cannot reach the coordinator at {} within {:?}: {cause}",
            address.escape_debug(),
            joining.timeout
        );
        tracing::debug!(address, cause, "waiting for the coordinator");
        sleep(pause.min(remaining)).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

async fn attempt(
    joining: &Joining,
    credentials: &Credentials,
    resumed_run: &[u8],
    deadline: Instant,
) -> Result<Connection, Setback> {
    let (channel, local_address) = credentials.dialler.dial().await?;
    // An answer grows with the job, and the coordinator bounds each rank's part of it.
    let mut client = CoordinatorClient::new(channel).max_decoding_message_size(usize::MAX);

    if credentials.sentinel.get().is_none() {
        let _ = credentials.sentinel.set(sentinel::keep(local_address, &joining.tcp)?);
    }
    let sentinel_port = credentials.sentinel.get().copied().unwrap_or(0);
    let (outgoing, queued) = unbounded_channel();
    let messages = tokio_stream::once(wire::join(joining, resumed_run, sentinel_port))
        .chain(UnboundedReceiverStream::new(queued))
        .map(|kind| RankMessage { kind: Some(kind) });
    let mut request = Request::new(messages);
    credentials.token.present(request.metadata_mut());
    let mut incoming = client.attend(request).await?.into_inner();

    let first = match timeout_at(deadline, incoming.message()).await {
        Ok(first) => first,
        Err(_) => {
            let _ = outgoing.send(rank_message::Kind::GiveUp(GiveUp {}));
            incoming.message().await
        }
    };
    match first?.and_then(|message| message.kind) {
        Some(coordinator_message::Kind::Started(started)) => {
            Ok(Connection { admission: Admission { started, local_address }, incoming, outgoing })
        }
        _ => Err(Setback::Unreachable("it did not start the job".into())),
    }
}

fn refusal(joining: &Joining, status: &Status) -> Error {
    let (class, remark) = match status.code() {
        Code::Unauthenticated => {
            (ErrorClass::Arg, "; FARWIN_TOKEN must be the same for both".into())
        }
        Code::InvalidArgument | Code::AlreadyExists => (ErrorClass::Arg, String::new()),
        Code::Aborted => (ErrorClass::ProcAborted, String::new()),
        Code::DeadlineExceeded => (ErrorClass::Other, " before the deadline".into()),
        Code::Unimplemented => (ErrorClass::Other, "it is not a farwin.v1 coordinator".into()),
        _ => (ErrorClass::Other, String::new()),
    };
    let Joining { rank, job, coordinator, .. } = joining;
    let (address, cause) = (coordinator.trim().escape_debug(), status.message());
    let job = if job.is_empty() { "its job".into() } else { format!("job {job:?}") };
    Error::new(class, format!("{rank} cannot join {job} at {address}: {cause}{remark}"))
}

impl From<io::Error> for Setback {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::InvalidData => Self::Refused(super::dial::refusal(&cause)),
            _ => Self::Unreachable(cause.to_string()),
        }
    }
}

impl From<Status> for Setback {
    fn from(status: Status) -> Self {
        // A status with a source was made here, from a broken connection.
        if let Some(cause) = std::error::Error::source(&status) {
            return flattened(cause).into();
        }
        match status.code() {
            Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled => {
                Self::Unreachable(status.message().into())
            }
            _ => Self::Refused(status),
        }
    }
}

pub(super) fn status_cause(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().into(), root_cause)
}
