//! The gRPC services: who is admitted, and how a stream feeds the dispatcher.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use farwin_proto::introspection::SCHEMA;
use farwin_proto::limits;
use farwin_proto::v1::coordinator_server::{Coordinator, CoordinatorServer};
use farwin_proto::v1::introspection_server::IntrospectionServer;
use farwin_proto::v1::names_server::NamesServer;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{CoordinatorMessage, Join, RankMessage};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::connections::Connection;
use crate::dispatcher::{Dispatcher, Seated};
use crate::gate::Gate;
use crate::introspection::{Inspector, metrics};
use crate::names::Names;
use crate::sentinel::Sentinel;
use crate::state::{Refusal, StreamId};

const NOT_ADMITTED: &str = "the token is missing or is not the coordinator's";

pub struct Service {
    dispatcher: Arc<Dispatcher>,
    names: Names,
    gate: Gate,
}

impl Service {
    pub fn new(dispatcher: Arc<Dispatcher>, gate: Gate) -> Self {
        Self { names: Names::new(Arc::clone(&dispatcher), gate.clone()), dispatcher, gate }
    }

    /// Gives the other ranks of its job time to arrive, before a rank joins some that look different.
    async fn hesitate(&self, join: &Join) {
        let millis = join.origin.unwrap_or_default().hesitation_millis;
        let end = Instant::now() + Duration::from_millis(millis.into());
        while Instant::now() < end && self.dispatcher.inspect(|jobs| jobs.is_in_doubt(join)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Serves the health check to anyone, and all else to callers with the token.
    pub async fn serve(
        self,
        connections: impl Stream<Item = io::Result<Connection>>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<CoordinatorServer<Self>>().await;
        reporter.set_serving::<IntrospectionServer<Inspector>>().await;
        let gate = self.gate.clone();
        let scraped = (Arc::clone(&self.dispatcher), gate.clone());
        let introspection = IntrospectionServer::new(Inspector(Arc::clone(&self.dispatcher)));
        // It checks each call itself, since it also takes the credential of a name.
        let names =
            NamesServer::new(self.names.clone()).max_decoding_message_size(limits::PART_BYTES);
        let coordinator =
            CoordinatorServer::new(self).max_decoding_message_size(limits::MESSAGE_BYTES);
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(SCHEMA)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let admit = move |request: Request<()>| match gate.admits(&request, None) {
            true => Ok(request),
            false => Err(Status::unauthenticated(NOT_ADMITTED)),
        };
        let routes = Routes::new(health)
            .add_service(names)
            .add_service(InterceptedService::new(coordinator, admit.clone()))
            .add_service(InterceptedService::new(introspection, admit.clone()))
            .add_service(InterceptedService::new(reflection().build_v1()?, admit.clone()))
            .add_service(InterceptedService::new(reflection().build_v1alpha()?, admit))
            .into_axum_router()
            .route("/metrics", get(scrape).with_state(scraped));
        let mut server = Server::builder().accept_http1(true);
        Ok(server.add_routes(routes.into()).serve_with_incoming(connections).await?)
    }
}

async fn scrape(
    State((dispatcher, gate)): State<(Arc<Dispatcher>, Gate)>,
    request: axum::extract::Request,
) -> axum::response::Response {
    if !gate.admits(&Request::from_http(request), None) {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (StatusCode::UNAUTHORIZED, challenge, NOT_ADMITTED).into_response();
    }
    match metrics::scrape(&dispatcher).await {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()).into_response(),
    }
}

#[tonic::async_trait]
impl Coordinator for Service {
    type AttendStream = Pin<Box<dyn Stream<Item = Result<CoordinatorMessage, Status>> + Send>>;

    async fn attend(
        &self,
        request: Request<Streaming<RankMessage>>,
    ) -> Result<Response<Self::AttendStream>, Status> {
        let (from, mut incoming) = (request.remote_addr(), request.into_inner());
        let Some(RankMessage { kind: Some(Kind::Join(join)) }) = incoming.message().await? else {
            return Err(Refusal::Invalid("the first message must be a Join".into()).into());
        };
        self.hesitate(&join).await;
        let sentinel_port = join.sentinel_port;
        let Seated { stream, outgoing, departed } = self.dispatcher.connect(join)?;
        let sentinel = Sentinel::of(from, sentinel_port);
        let (dispatcher, names) = (Arc::clone(&self.dispatcher), self.names.clone());
        // An earlier stream may have broken unnoticed.
        names.owner_away(stream);
        tokio::spawn(async move {
            let serve = async {
                relay(&dispatcher, &names, stream, incoming, sentinel).await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                departed = departed => departed.iter().for_each(|()| names.owner_gone(stream)),
                () = serve => {}
            }
        });
        // A shared answer is copied only when its stream can take it.
        let outgoing = ReceiverStream::new(outgoing).map(|next| next.map(Arc::unwrap_or_clone));
        Ok(Response::new(Box::pin(outgoing)))
    }
}

/// Passes on what a rank says, and returns once it is out of the job.
async fn relay(
    dispatcher: &Dispatcher,
    names: &Names,
    stream: StreamId,
    mut incoming: Streaming<RankMessage>,
    sentinel: Option<Sentinel>,
) {
    let (cause, is_its_fault) = loop {
        match incoming.message().await {
            Ok(Some(RankMessage { kind: Some(Kind::Reply(reply)) })) => {
                dispatcher.hear(stream, reply)
            }
            Ok(Some(RankMessage { kind: Some(Kind::Owner(message)) })) => {
                names.hear(stream, message)
            }
            Ok(Some(RankMessage { kind: Some(Kind::Ping(_)) })) => dispatcher.echo(stream),
            Ok(Some(message)) => {
                dispatcher.update(|jobs, effects| jobs.receive(stream, message, effects));
                if !dispatcher.is_connected(stream) {
                    return;
                }
            }
            Ok(None) => break ("the stream ended without a Leave".into(), false),
            Err(status) => break (status.message().to_owned(), status.code() == Code::OutOfRange),
        }
    };
    if let Some(sentinel) = sentinel.filter(|_| !is_its_fault) {
        dispatcher.disconnect(stream);
        names.owner_away(stream);
        let note =
            |reach| dispatcher.update(|jobs, effects| jobs.note_reach(stream, reach, effects));
        sentinel.ended(note).await;
    }
    dispatcher.update(|jobs, effects| jobs.expel(stream, Refusal::Invalid(cause), effects));
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let message = refusal.to_string();
        match refusal {
            Refusal::Version(_) => Self::failed_precondition(message),
            Refusal::Invalid(_) | Refusal::Ambiguous => Self::invalid_argument(message),
            Refusal::Taken { .. } => Self::already_exists(message),
            Refusal::Limit(_) => Self::resource_exhausted(message),
            Refusal::Gone(_) | Refusal::Ended(_) | Refusal::Expelled => Self::aborted(message),
            Refusal::NeverArrived(_) => Self::deadline_exceeded(message),
        }
    }
}
