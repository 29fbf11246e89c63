//! What the launcher tells its coordinator, and learns from it. The test holds the streams on
//! behalf of ranks that are shell scripts.

use farwin_proto::v1::coordinator_client::CoordinatorClient;
use farwin_proto::v1::coordinator_message::Kind as Answer;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{CoordinatorMessage, Departed, Join, Leave, Member, RankMessage};
use farwin_proto::{PROTOCOL_VERSION, Token};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use crate::harness::{PATIENCE, Running, is_running, ranks, start, wait_until};

pub struct Stream {
    outgoing: UnboundedSender<RankMessage>,
    incoming: Streaming<CoordinatorMessage>,
}

impl Stream {
    pub async fn join(
        at: &str,
        token: &str,
        job: &str,
        rank: u32,
        size: u32,
    ) -> Result<Self, Status> {
        let member = Some(Member::default());
        let join = Join {
            protocol_version: PROTOCOL_VERSION,
            job: job.into(),
            rank,
            size,
            member,
            ..Join::default()
        };
        let (outgoing, queued) = unbounded_channel();
        outgoing.send(RankMessage { kind: Some(Kind::Join(join)) }).unwrap();
        let mut request = Request::new(UnboundedReceiverStream::new(queued));
        Token::new(token).unwrap().present(request.metadata_mut());
        let endpoint = Channel::from_shared(format!("http://{at}")).unwrap().timeout(PATIENCE);
        let mut client = CoordinatorClient::new(endpoint.connect().await.unwrap());
        Ok(Self { outgoing, incoming: client.attend(request).await?.into_inner() })
    }

    pub async fn next(&mut self) -> Result<Option<Answer>, Status> {
        let message = timeout(PATIENCE, self.incoming.message()).await.unwrap()?;
        Ok(message.and_then(|message| message.kind))
    }

    pub async fn leave(mut self) {
        self.outgoing.send(RankMessage { kind: Some(Kind::Leave(Leave {})) }).unwrap();
        while self.next().await.unwrap().is_some() {}
    }
}

/// Two ranks that exit with 0 on SIGUSR1, and with 10 plus their rank on SIGUSR2.
struct Job {
    launcher: Running,
    /// Each rank's process id, coordinator, token and job.
    settings: Vec<Vec<String>>,
}

impl Job {
    fn start() -> Self {
        let script = "trap 'exit 0' USR1; trap 'exit 1$FARWIN_RANK' USR2; \
                      echo $FARWIN_RANK $$ $FARWIN_COORDINATOR $FARWIN_TOKEN $FARWIN_JOB; \
                      sleep 100 & wait";
        let mut launcher = start(&mut ranks(2, script));
        let mut lines = launcher.stdout.lines(2);
        lines.sort();
        let fields = |line: &String| line.split(' ').skip(1).map(String::from).collect();
        Self { launcher, settings: lines.iter().map(fields).collect() }
    }

    async fn join(&self, rank: u32) -> Result<Stream, Status> {
        let settings = &self.settings[rank as usize];
        Stream::join(&settings[1], &settings[2], &settings[3], rank, 2).await
    }

    async fn join_both(&self) -> [Stream; 2] {
        let mut streams = [self.join(0).await.unwrap(), self.join(1).await.unwrap()];
        for stream in &mut streams {
            assert!(matches!(stream.next().await, Ok(Some(Answer::Started(_)))));
        }
        streams
    }

    fn end(&self, rank: usize, signal: Signal) {
        let pid = &self.settings[rank][0];
        kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
        wait_until(|| !is_running(pid));
    }
}

const RANK_1_LOST: Option<Answer> =
    Some(Answer::Departed(Departed { rank: 1, left: false, expelled: false, aborted: None }));

#[tokio::test]
async fn a_rank_that_exits_without_joining_leaves_nobody_waiting() {
    let job = Job::start();
    let mut early = job.join(0).await.unwrap();
    job.end(1, Signal::SIGUSR1);
    for status in [early.next().await.unwrap_err(), job.join(0).await.err().unwrap()] {
        assert_eq!(status.message(), "rank 1 has exited, so the job cannot start");
    }
}

#[tokio::test]
async fn a_rank_that_exits_without_leaving_is_lost_though_its_stream_is_open() {
    let job = Job::start();
    let [mut survivor, _held_open] = job.join_both().await;
    job.end(1, Signal::SIGUSR1);
    assert_eq!(survivor.next().await.unwrap(), RANK_1_LOST);
}

#[tokio::test]
async fn the_rank_that_was_lost_first_is_named_though_its_peer_exits_sooner() {
    let job = Job::start();
    let [mut peer, culprit] = job.join_both().await;
    drop(culprit);
    assert_eq!(peer.next().await.unwrap(), RANK_1_LOST);
    job.end(0, Signal::SIGUSR2);
    job.end(1, Signal::SIGUSR2);
    assert_eq!(
        job.launcher.finish().outcome(),
        (Some(11), "farwin: rank 1 exited with status 11\n")
    );
}
