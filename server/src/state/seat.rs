//! A rank's place in a job, which outlasts a broken stream.

use std::collections::VecDeque;
use std::sync::Arc;

use farwin_proto::v1::coordinator_message::Kind;
use farwin_proto::v1::{CoordinatorMessage, Member, WindowId};
use prost::bytes::Bytes;

use crate::sentinel::Reach;

pub struct Seat {
    pub member: Member,
    /// What its peers need to reach it, once it has said.
    pub address: Option<Bytes>,
    sentinel_port: u32,
    pub reach: Reach,
    pub open_windows: usize,
    pub has_finished: bool,
    /// Whether some rank has named it as silent.
    pub is_named: bool,
    /// The answers that may not have arrived, oldest first.
    answers: VecDeque<Arc<CoordinatorMessage>>,
}

impl Seat {
    pub fn new(member: Member, sentinel_port: u32) -> Self {
        Self {
            member,
            address: None,
            sentinel_port,
            reach: Reach::Answers,
            open_windows: 0,
            has_finished: false,
            is_named: false,
            answers: VecDeque::new(),
        }
    }

    /// Whether `other` is the same process, on a new stream.
    pub fn is_same(&self, other: &Self) -> bool {
        self.sentinel_port != 0
            && (self.sentinel_port, &self.member) == (other.sentinel_port, &other.member)
    }

    pub fn note_answer(&mut self, answer: Arc<CoordinatorMessage>) {
        self.open_windows = self.open_windows.saturating_sub(1);
        self.answers.push_back(answer);
    }

    /// The rank has had all of its answers but the last `count`.
    pub fn keep_answers(&mut self, count: usize) {
        self.answers.drain(..self.answers.len().saturating_sub(count));
    }

    pub fn answer_to(&self, window: WindowId) -> Option<Arc<CoordinatorMessage>> {
        let is_its = |it: &&Arc<CoordinatorMessage>| matches!(&it.kind, Some(Kind::Window(answer)) if answer.window == Some(window));
        self.answers.iter().find(is_its).cloned()
    }
}
