//! Who gets an answer from a real coordinator.

use std::io::Read;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use farwin_proto::v1::coordinator_client::CoordinatorClient;
use farwin_proto::v1::introspection_client::IntrospectionClient;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{Join, Leave, ListJobsRequest, RankMessage};
use farwin_proto::{Token, limits};
use farwin_server::Coordinator;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::{v1, v1alpha};

async fn connect() -> (Coordinator, Channel) {
    let coordinator = Coordinator::bind("127.0.0.1:0", Token::new("secret").unwrap()).unwrap();
    let endpoint = Channel::from_shared(format!("http://{}", coordinator.local_address())).unwrap();
    let channel = endpoint.timeout(Duration::from_secs(30)).connect().await.unwrap();
    (coordinator, channel)
}

async fn refusal(authorization: Option<&str>, first: Kind) -> Status {
    let (_coordinator, channel) = connect().await;
    let mut request = Request::new(tokio_stream::once(RankMessage { kind: Some(first) }));
    if let Some(value) = authorization {
        request.metadata_mut().insert("authorization", value.parse().unwrap());
    }
    CoordinatorClient::new(channel).attend(request).await.unwrap_err()
}

#[tokio::test]
async fn the_health_check_needs_no_token() {
    let (_coordinator, channel) = connect().await;
    for service in ["", "farwin.v1.Coordinator", "farwin.v1.Introspection"] {
        let request = HealthCheckRequest { service: service.into() };
        let health = HealthClient::new(channel.clone()).check(request).await.unwrap();
        assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn both_versions_of_reflection_need_the_token() {
    let (_coordinator, channel) = connect().await;
    let mut new = v1::server_reflection_client::ServerReflectionClient::new(channel.clone());
    let mut old = v1alpha::server_reflection_client::ServerReflectionClient::new(channel);
    let new = new.server_reflection_info(tokio_stream::empty()).await.unwrap_err();
    let old = old.server_reflection_info(tokio_stream::empty()).await.unwrap_err();
    assert_eq!([new.code(), old.code()], [Code::Unauthenticated; 2]);
}

#[tokio::test]
async fn a_stream_needs_the_token() {
    for authorization in [None, Some(""), Some("Bearer "), Some("Bearer secre"), Some("secret")] {
        let status = refusal(authorization, Kind::Join(Join::default())).await;
        assert_eq!(status.code(), Code::Unauthenticated, "{authorization:?}");
    }
}

#[tokio::test]
async fn another_protocol_version_is_refused_with_both_numbers() {
    let join = Join { protocol_version: 7, ..Join::default() };
    let status = refusal(Some("Bearer secret"), Kind::Join(join)).await;
    assert_eq!(status.code(), Code::FailedPrecondition);
    let both = format!("version 7 and the coordinator version {}", farwin_proto::PROTOCOL_VERSION);
    assert!(status.message().contains(&both), "{status}");
}

#[tokio::test]
async fn a_stream_must_begin_with_a_join() {
    let status = refusal(Some("Bearer secret"), Kind::Leave(Leave {})).await;
    assert_eq!(status.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn an_oversized_message_is_refused() {
    let join = Join { job: "x".repeat(limits::MESSAGE_BYTES), ..Join::default() };
    assert_eq!(refusal(Some("Bearer secret"), Kind::Join(join)).await.code(), Code::OutOfRange);
}

#[tokio::test]
async fn no_method_of_the_schema_answers_without_the_token() {
    let (_coordinator, channel) = connect().await;
    let schema =
        prost_reflect::DescriptorPool::decode(farwin_proto::introspection::SCHEMA).unwrap();
    let methods: Vec<_> =
        schema.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect();
    assert!(methods.len() >= 11, "{methods:?}");
    for (method, token) in
        methods.iter().flat_map(|method| [(method, None), (method, Some("Bearer secreT"))])
    {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let (mut client, mut request) = (Grpc::new(channel.clone()), Request::new(()));
        if let Some(token) = token {
            request.metadata_mut().insert("authorization", token.parse().unwrap());
        }
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let answer = client.server_streaming(request, path.parse().unwrap(), codec).await;
        assert_eq!(answer.unwrap_err().code(), Code::Unauthenticated, "{path}");
    }
}

#[tokio::test]
async fn silent_connections_are_ended_by_number_and_by_time_and_hold_nobody_up() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (coordinator, channel) = connect().await;
    let list = async |channel| {
        let mut request = Request::new(ListJobsRequest::default());
        Token::new("secret").unwrap().present(request.metadata_mut());
        IntrospectionClient::new(channel).list_jobs(request).await.unwrap();
    };
    list(channel.clone()).await;

    let (address, started) = (coordinator.local_address(), Instant::now());
    let crowd: Vec<_> =
        (0..=limits::STRANGERS).map(|_| TcpStream::connect(address).unwrap()).collect();
    let await_end = |mut stranger: &TcpStream| {
        stranger.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stranger.read_to_end(&mut Vec::new()).unwrap();
        started.elapsed().as_secs()
    };
    assert!(await_end(&crowd[0]) < limits::STRANGER_SECONDS);
    list(Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()).await;
    assert!(await_end(&crowd[limits::STRANGERS]) >= limits::STRANGER_SECONDS);
    list(channel).await;
}
