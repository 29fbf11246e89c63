use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Sender, channel};

use farwin_engine::datatype::{Buffer, Datatype, Scalar};
use farwin_engine::directory::Flavor;
use farwin_engine::reduce::Op;
use farwin_engine::time::Patience;
use farwin_engine::transport::*;
use farwin_engine::{Engine, ErrorClass, Hints, Parts, Peer, Result, Route};
use rustix::event::{EventfdFlags, eventfd};

use super::{Allocation, Assertions, Backing, Location, Operation, Plan, Window};
use crate::Member;
use crate::communicator::Communicator;

/// A device that takes atomics, tells where each is to leave its word, and completes none.
struct Stalled(Sender<usize>, OwnedFd);

impl Transport for Stalled {
    fn kind(&self) -> TransportKind {
        TransportKind::Rdma
    }

    fn capabilities(&mut self, _: Peer) -> Capabilities {
        Capabilities { read_write: true, atomics: true, ..Capabilities::LEAST }
    }

    unsafe fn register(&mut self, _: Span, _: Access) -> Result<Region> {
        Ok(Region { id: RegionId(0), key: RemoteKey::default() })
    }

    unsafe fn atomic(&mut self, _: Peer, _: Atomic, _: Remote<'_>, previous: *mut u64) -> Post {
        self.0.send(previous.addr()).unwrap();
        Post::Queued
    }

    fn send(&mut self, _: Peer, _: usize, _: &mut dyn FnMut(&mut [u8])) -> Post {
        Post::Full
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

    fn poll(&mut self, _: &mut dyn Events) -> bool {
        false
    }

    fn arm(&mut self) -> bool {
        true
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.1.as_fd()]
    }

    fn is_drained(&mut self) -> bool {
        true
    }

    fn deregister(&mut self, _: RegionId) -> Option<Box<dyn Send>> {
        None
    }

    fn push(&mut self) {}
    fn disarm(&mut self) {}
    fn host_answers(&mut self, _: Peer) -> bool {
        true
    }

    fn close(&mut self, _: Peer) {}
}

#[test]
fn an_atomic_on_the_own_rank_that_times_out_leaves_the_device_no_address_on_the_stack() {
    let (posted, destinations) = channel();
    let route =
        Route { transport: None, device: None, reason: "".into(), host: Peer(0), has_verbs: true };
    let engine = Engine::start(Parts {
        me: Peer(0),
        routes: [route].into_iter().collect(),
        transports: vec![Box::new(Stalled(posted, eventfd(0, EventfdFlags::CLOEXEC).unwrap()))],
        lookups: None,
        address: Vec::new(),
        workers: None,
        pool: Default::default(),
        directory: None,
        neighbours: None,
        patience: Patience::Unlimited,
        is_forced: false,
        is_crowded: false,
        clock: None,
    })
    .unwrap();
    let hints = &Hints::new().with("farwin_atomics", "nic").with("farwin_timeout", "0.02");
    let backing = Backing::Allocated(Allocation { size: 16, zeroed: true });
    let plan = Ok(Plan { backing, disp_unit: 8, hints });
    // SAFETY: no memory is given.
    let window = unsafe {
        Window::new(&Communicator::world(&Member::new(engine.clone())), Flavor::Allocate, plan)
    }
    .unwrap();
    window.lock_all(Assertions::default()).unwrap();

    let (datatype, mut words) = (&Datatype::scalar(Scalar::U64), [1u64; 4]);
    let address = words.as_mut_ptr();
    for (count, op) in [(1, Op::Sum), (2, Op::Sum), (1, Op::Max)] {
        let [origin, result] =
            [0, 2].map(|at| Buffer { address: address.wrapping_add(at).cast(), count, datatype });
        let to = Location { rank: Some(0), displacement: 0, count, datatype };
        // SAFETY: the words outlive the window.
        let outcome =
            unsafe { window.issue(Operation::Accumulate { origin, result: Some(result), to, op }) };
        assert_eq!(outcome.unwrap_err().class(), ErrorClass::Timeout);
        let is_off_the_stack = |&slot: &usize| slot.abs_diff(address.addr()) > 256 << 10;
        assert_eq!(destinations.try_iter().filter(is_off_the_stack).count(), count);
    }
    drop(window);
    engine.abandon();
}
