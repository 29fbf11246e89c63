//! A peer that sends any packets on two lanes, which break and connect at any time.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::network::{LanePlan, LinkName, Network, Plan, Rail};
use crate::transport::{
    Access, Capabilities, Events, Post, Region, RegionId, Remote, Span, Transport, TransportKind,
};
use crate::{Peer, Result, error};

/// Each step is a byte that says what happens and on which lane, a length, and that many bytes.
pub fn packets(input: &[u8]) {
    for (me, peer) in [(Peer(0), Peer(1)), (Peer(1), Peer(0))] {
        let lane = |stream| LanePlan {
            link: LinkName { rail: 0, name: peer.on_stream(stream) },
            slot: 0,
            class: 0,
            device: "scripted".into(),
        };
        let mut plans = vec![Plan::default(); 2];
        plans[peer.index()].lanes = vec![lane(0), lane(1)];
        let (script, news) = channel();
        let rails = vec![Rail { transport: Box::new(Scripted(news)), slot: 0 }];
        let (mut network, mut rest) =
            (Network::new(me, rails, plans.into_iter().collect(), |_, _, _| {}), input);
        let mut verdict = Verdict { is_lost: false };
        while let [what, len, tail @ ..] = rest {
            let bytes;
            (bytes, rest) = tail.split_at(tail.len().min((*len).into()));
            let name = peer.on_stream(what & 1);
            match what >> 1 & 7 {
                0 => drop(network.tick(Duration::from_millis(250), &mut verdict)),
                1 => drop(network.send(peer, 1, &mut |out| out.fill(0))),
                2 => drop(script.send((name, News::Connected))),
                3 => drop(script.send((name, News::Broken))),
                _ => drop(script.send((name, News::Packet(bytes.to_vec())))),
            }
            network.disarm();
            network.poll(&mut verdict);
            network.push();
        }
    }
}

pub(super) enum News {
    Connected,
    Broken,
    Packet(Vec<u8>),
}

/// A rail that reports what it is told to, and takes every message.
pub(super) struct Scripted(pub Receiver<(Peer, News)>);

struct Verdict {
    is_lost: bool,
}

impl Events for Verdict {
    fn message(&mut self, _: Peer, bytes: &[u8]) {
        assert!(!self.is_lost && !bytes.is_empty());
    }

    fn completed(&mut self, _: Peer, count: usize) {
        assert_eq!(count, 0, "nothing was queued");
    }

    fn lost(&mut self, _: Peer, _: &str) {
        assert!(!std::mem::replace(&mut self.is_lost, true), "a peer is lost once");
    }
}

impl Transport for Scripted {
    fn kind(&self) -> TransportKind {
        TransportKind::Tcp
    }

    fn capabilities(&mut self, _: Peer) -> Capabilities {
        Capabilities::LEAST
    }

    unsafe fn register(&mut self, _: Span, _: Access) -> Result<Region> {
        Err(error!(NoMem, "it has only messages"))
    }

    fn deregister(&mut self, _: RegionId) -> Option<Box<dyn Send>> {
        None
    }

    fn send(&mut self, _: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        fill(&mut vec![0; len]);
        Post::Done
    }

    unsafe fn write(&mut self, _: Peer, _: Span, _: Remote<'_>) -> Post {
        Post::Full
    }

    unsafe fn read(&mut self, _: Peer, _: Span, _: Remote<'_>) -> Post {
        Post::Full
    }

    fn flush(&mut self, _: Peer) -> Post {
        Post::Done
    }

    fn push(&mut self) {}

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        match self.0.try_recv() {
            Ok((name, News::Connected)) => events.connected(name),
            Ok((name, News::Broken)) => events.broken(name, "it is scripted"),
            Ok((name, News::Packet(bytes))) => events.message(name, &bytes),
            Err(_) => return false,
        }
        true
    }

    fn arm(&mut self) -> bool {
        true
    }

    fn disarm(&mut self) {}

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn is_drained(&mut self) -> bool {
        true
    }

    fn host_answers(&mut self, _: Peer) -> bool {
        true
    }

    fn close(&mut self, _: Peer) {}
}
