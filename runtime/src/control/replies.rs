//! Answering the coordinator's questions, away from the thread that carries the stream.

use std::sync::{Arc, OnceLock};

use farwin_proto::limits;
use farwin_proto::v1::question::Topic;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{Question, Reply, Report};
use prost::Message;

use super::outbox::Outbox;

/// Well within what the coordinator accepts in one message.
const PIECE_BYTES: usize = limits::MESSAGE_BYTES / 4;

pub type Reporter = Box<dyn Fn(Topic) -> Report + Send + Sync>;

/// Until it has a reporter, a rank has nothing to report.
#[derive(Clone, Default)]
pub struct Replies(Arc<OnceLock<Reporter>>);

impl Replies {
    pub fn report_with(&self, reporter: Reporter) {
        let _ = self.0.set(reporter);
    }

    /// The coordinator bounds how many questions can be waiting here.
    pub fn answer(&self, Question { id, topic }: Question, outbox: Arc<Outbox>) {
        let reporter = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || {
            let report = reporter.get().zip(topic).map(|(report, topic)| report(topic));
            let encoded = report.unwrap_or_default().encode_to_vec();
            let mut pieces = encoded.chunks(PIECE_BYTES);
            loop {
                let piece = pieces.next().unwrap_or_default().to_vec().into();
                let last = pieces.len() == 0;
                if !outbox.send(Kind::Reply(Reply { question: id, piece, last })) || last {
                    break;
                }
            }
        });
    }
}
