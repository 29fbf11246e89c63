//! What is shown of a window is exact, and is only ever text.

use farwin::{Callbacks, Job, Keyval, Op, Window};
use farwin_proto::v1::{DescribeWindowRequest, ReadWindowRequest};
use serde_json::{Value, json};
use tonic::Code;

use super::stage::{Stage, TOKEN, TRANSPORTS, request, stay};
use crate::harness::{finish, shell};

const ROUNDS: u64 = 2000;
/// The one that made the window, and seven more.
const THREADS: u64 = 8;

/// Each of two ranks works on the other, names the window when it is done, and keeps its locks.
fn workload(job: &Job) -> farwin::Result<()> {
    let (window, other) = (Window::<u64>::allocate(job.world(), 16)?, 1 - job.rank());
    Keyval::new(Callbacks::null()).set(&window, 7_u8)?;
    window.local().store(15, u64::from_le_bytes(*b"farwin!!"))?;
    window.lock_all(|epoch| {
        let work = || {
            for _ in 0..ROUNDS {
                epoch.put(other, 0, &[1, 2, 3]).unwrap();
                epoch.accumulate(other, 4, &[1], Op::Sum).unwrap();
            }
            epoch.read(other, 8, &mut [0; 2]).unwrap();
            epoch.compare_and_swap(other, 5, 0, 1).unwrap();
            epoch.put(other, 16, &[1]).unwrap_err();
        };
        std::thread::scope(|scope| {
            (1..THREADS).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        job.world().barrier()?;
        window.set_name("grid");
        stay()
    })
}

fn traffic_to(peer: u32) -> Value {
    let (puts, atomics) = (THREADS * ROUNDS, THREADS * (ROUNDS + 1));
    json!([{
        "peer": peer, "puts": puts, "putBytes": 24 * puts, "gets": THREADS,
        "getBytes": 16 * THREADS, "atomics": atomics, "atomicBytes": 8 * atomics,
    }])
}

#[test]
fn the_figures_match_a_workload_of_eight_threads_exactly() {
    for transport in TRANSPORTS {
        let stage = Stage::new(2, transport, workload);
        let found = stage.named_window("grid", 2);
        assert_eq!(found["window"]["operations"], 2 * THREADS * (2 * ROUNDS + 2));
        for (rank, part) in (0..).zip(found["parts"].as_array().unwrap()) {
            assert_eq!(part["traffic"], traffic_to(1 - rank));
            assert_eq!([&part["size"], &part["dispUnit"]], [128, 8]);
            assert_eq!(
                [&part["epoch"], &part["hints"]["farwin_atomics"]],
                ["EPOCH_LOCK_ALL", "cpu"]
            );
            assert_eq!(part["attributeKeys"], json!(["u8"]));
            let holders = json!([{"rank": 0, "exclusive": false}, {"rank": 1, "exclusive": false}]);
            assert_eq!(part["lockHolders"], holders);
        }
        let registered = json!([{"transport": "TRANSPORT_TCP", "bytes": 128}]);
        assert_eq!(found["parts"][0]["registrations"] == registered, transport == "tcp");
        let routes = stage.text(&["ls", "--routes", "0"]);
        assert!(
            routes.contains(&format!("{transport}        -       the transport is forced")),
            "{routes}"
        );

        let id = found["window"]["id"].as_str().unwrap();
        let labels = format!(r#"job_name="",name="grid",operation="put",rank="1",window="{id}""#);
        let line = format!("\nfarwin_window_bytes_total{{{labels}}} {}\n", 24 * THREADS * ROUNDS);
        let metrics = stage.metrics(TOKEN);
        assert!(metrics.contains(&line), "{metrics}");
        // Two joins and starts, and an offer and an answer each for endpoints and for the window.
        assert!(metrics.contains("\nfarwin_grpc_messages_total 12\n"), "{metrics}");
    }
}

#[test]
#[ignore = "needs grpcurl on PATH"]
fn the_commands_in_the_docs_work_with_grpcurl() {
    let stage = Stage::new(2, "shm", workload);
    stage.named_window("grid", 2);
    let page = include_str!("../../../../docs/inspecting.md");
    let blocks = page.split("```sh\n").filter_map(|rest| Some(rest.split_once("```")?.0));
    let printed: Vec<_> = (blocks.filter(|block| block.starts_with("grpcurl")))
        .map(|block| {
            let variables = [("FARWIN_COORDINATOR", &*stage.address), ("FARWIN_TOKEN", TOKEN)];
            let finished = finish(shell(block).envs(variables));
            assert_eq!(finished.outcome(), (Some(0), ""), "{block}");
            finished.text().to_owned()
        })
        .collect();
    let [services, window, health] = &printed[..] else { panic!("{printed:?}") };
    for service in ["farwin.v1.Coordinator", "farwin.v1.Introspection", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    let window: Value = serde_json::from_str(window).unwrap();
    for (field, figure) in traffic_to(1)[0].as_object().unwrap() {
        let shown = window["parts"][0]["traffic"][0][field].to_string();
        assert_eq!(shown.trim_matches('"'), figure.to_string(), "{field}");
    }
    assert!(health.contains("\"SERVING\""), "{health}");
}

#[tokio::test]
async fn bytes_are_read_only_where_the_job_allows_it_and_within_bounds() {
    for (allowed, outside) in [("on", Code::OutOfRange), ("", Code::PermissionDenied)] {
        let stage = Stage::with(2, &[("FARWIN_ALLOW_READ", allowed)], workload);
        stage.named_window("grid", 2);
        let mut client = stage.client().await;
        let mut read = async |rank, offset, length| {
            let read = ReadWindowRequest {
                job: String::new(),
                window: "grid".into(),
                rank,
                offset,
                length,
            };
            let answer = client.read_window(request(read)).await;
            answer.map(|answer| answer.into_inner().data.to_vec()).map_err(|status| status.code())
        };
        let expected = if allowed == "on" { Ok(b"farwin!!".to_vec()) } else { Err(outside) };
        assert_eq!(read(1, 120, 8).await, expected);
        for offset in [121, i64::MAX as u64, u64::MAX] {
            assert_eq!(read(1, offset, 8).await, Err(outside));
        }
        assert_eq!(read(1, 0, 65_537).await, Err(Code::InvalidArgument));
        assert_eq!(read(2, 0, 8).await, Err(Code::InvalidArgument));
    }
}

#[tokio::test]
async fn answers_come_in_pages_and_only_with_the_token() {
    let stage = Stage::new(2, "shm", workload);
    stage.named_window("grid", 2);
    let mut client = stage.client().await;
    let mut page =
        DescribeWindowRequest { window: "grid".into(), page_size: 1, ..Default::default() };
    assert_eq!(
        client.describe_window(page.clone()).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    assert!(stage.metrics("wrong").starts_with("HTTP/1.0 401"));
    for rank in 0..2 {
        let answer = client.describe_window(request(page.clone())).await.unwrap().into_inner();
        assert_eq!(answer.parts.iter().map(|part| part.rank).collect::<Vec<_>>(), [rank]);
        page.page_token = answer.next_page_token;
    }
    assert_eq!(page.page_token, "");
}

#[test]
fn names_with_quotes_newlines_and_escapes_stay_text() {
    const NAME: &str = "\"a\"\n\x1b[2J\u{9b}\t\\";
    let stage = Stage::with(2, &[("FARWIN_JOB", NAME), ("FARWIN_HOST_ID", NAME)], |job| {
        let window = Window::<u8>::allocate(job.world(), 1)?;
        window.set_name(NAME);
        if job.rank() == 0 { window.fence(|_| Ok(())) } else { stay() }
    });
    assert_eq!(stage.named_window(NAME, 2)["job"], NAME);
    let listing = stage.text(&["ls", "--ranks"]);
    assert_eq!(listing.matches(r#""a"\n\u{1b}[2J\u{9b}\t\\"#).count(), 4, "{listing}");
    let response = stage.metrics(TOKEN);
    let (_, metrics) = response.split_once("\r\n\r\n").unwrap();
    assert!(metrics.contains(r#",name="\"a\"\\n\\u{1b}[2J\\u{9b}\\t\\\\","#), "{metrics}");
    let others = [stage.text(&["inspect", NAME]), stage.text(&["ls", "--json"]), stage.why(1)];
    for shown in others.iter().map(String::as_str).chain([&listing, metrics]) {
        assert!(shown.chars().all(|c| c == '\n' || !c.is_control()), "{shown:?}");
        assert!(!shown.contains("\"\n\\u"), "{shown:?}");
    }
}
