//! The questions that one rank has been asked and has not answered.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use farwin_proto::limits;
use farwin_proto::v1::{Reply, Report};
use prost::Message;
use tokio::sync::oneshot;

/// How long a rank has to answer.
pub const DEADLINE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Inquiries {
    asked: u64,
    open: BTreeMap<u64, Inquiry>,
}

struct Inquiry {
    since: Instant,
    encoded: Vec<u8>,
    /// Taken if the report grows too long.
    asker: Option<oneshot::Sender<Report>>,
}

impl Inquiries {
    /// Numbers a new question. A rank that is already overdue gets none, so a frozen one delays
    /// only the first caller, and its queue never fills.
    pub fn open(&mut self) -> Option<(u64, oneshot::Receiver<Report>)> {
        let is_overdue = self.open.values().any(|inquiry| inquiry.since.elapsed() >= DEADLINE);
        if is_overdue || self.open.len() >= limits::OPEN_QUESTIONS {
            return None;
        }
        let (asker, report) = oneshot::channel();
        self.asked += 1;
        let inquiry = Inquiry { since: Instant::now(), encoded: Vec::new(), asker: Some(asker) };
        self.open.insert(self.asked, inquiry);
        Some((self.asked, report))
    }

    pub fn hear(&mut self, Reply { question, piece, last }: Reply) {
        let Some(inquiry) = self.open.get_mut(&question) else { return };
        if inquiry.encoded.len() + piece.len() > limits::REPORT_BYTES {
            inquiry.asker = None;
        } else {
            inquiry.encoded.extend_from_slice(&piece);
        }
        if last
            && let Some(Inquiry { encoded, asker: Some(asker), .. }) = self.open.remove(&question)
            && let Ok(report) = Report::decode(&encoded[..])
        {
            let _ = asker.send(report);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_put_together_from_its_pieces() {
        let mut inquiries = Inquiries::default();
        let (question, mut answer) = inquiries.open().unwrap();
        let report = Report { data: vec![7; 100].into(), ..Report::default() };
        let encoded = report.encode_to_vec();
        for (piece, last) in [(&encoded[..40], false), (&encoded[40..], true)] {
            assert!(answer.try_recv().is_err());
            inquiries.hear(Reply { question, piece: piece.to_vec().into(), last });
        }
        assert_eq!(answer.try_recv(), Ok(report));
    }

    #[test]
    fn a_silent_rank_is_asked_a_bounded_number_of_questions() {
        let mut inquiries = Inquiries::default();
        assert!((0..1000).filter_map(|_| inquiries.open()).count() <= limits::OPEN_QUESTIONS);
    }
}
