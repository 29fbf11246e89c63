//! Requests on a rank that is its own peer. It needs no transport and no pool, so Miri can run these.
//! Each buffer is freed as soon as its request has ended, which lets Miri see any later use.

use std::sync::mpsc;

use super::*;
use crate::ErrorClass;
use crate::control::{Control, ControlRef};
use crate::datatype::{Buffer, Datatype, Scalar, Stream};
use crate::mailbox::{Address, Pattern, SendMode};
use crate::origin::{self, Operation, Path, Place, Unposted};
use crate::protocol::{Holdings, Served};
use crate::reduce::{Op, Reduction};
use crate::target::{Exposed, Target};

const ME: Peer = Peer(0);
const CONTEXT: Context = Context { communicator: 1, lane: 4 };
const CALL: Call = Call::new("test", Subject::Window(CONTEXT));
const BYTE: &Datatype = &Datatype::scalar(Scalar::U8);
/// More than fits one message.
const LONG: usize = 70_000;

#[derive(Clone)]
#[repr(align(64))]
struct Line {
    _bytes: [u8; 64],
}

/// Serves a window of `LONG` zeros.
fn engine() -> Arc<Engine> {
    let route =
        Route { transport: None, device: None, reason: "".into(), host: ME, has_verbs: false };
    let engine = Engine::start(Parts {
        me: ME,
        routes: [route].into_iter().collect(),
        transports: Vec::new(),
        lookups: None,
        address: Vec::new(),
        workers: None,
        pool: Arc::default(),
        directory: None,
        neighbours: None,
        patience: Patience::Unlimited,
        is_forced: false,
        is_crowded: false,
        clock: None,
    });
    let (engine, len) = (engine.unwrap(), Control::size(1));
    let (mut memory, mut lines) = (vec![0; LONG], vec![Line { _bytes: [0; 64] }; len.div_ceil(64)]);
    // SAFETY: the holdings keep both vectors.
    let target = unsafe {
        let control = ControlRef::new(Span { start: lines.as_mut_ptr().cast(), len }).unwrap();
        let exposed = Exposed::Fixed(Span { start: memory.as_mut_ptr(), len: LONG });
        Target::new(CONTEXT, exposed, control, engine.updater.clone())
    };
    let holdings = Holdings { regions: Vec::new(), memory: vec![Box::new((memory, lines))] };
    let served = Served { target, holdings };
    engine.lock().protocol.open_window(CONTEXT, engine.everyone(), served);
    engine
}

fn submit(engine: &Arc<Engine>, operation: Result<impl Operation>) -> Request {
    let (region, nic, revocation) = Default::default();
    let path = Path {
        window: CONTEXT,
        peer: ME,
        region,
        nic,
        revocation,
        is_dynamic: true,
        slot: Default::default(),
        binding: Default::default(),
    };
    let id = engine.submit(&mut engine.lock(), &path, &mut Unposted::new(operation.unwrap()));
    engine.request(id, CALL)
}

fn over<'a>(bytes: &mut Vec<u8>, datatype: &'a Datatype) -> Buffer<'a> {
    let count = bytes.len() / datatype.extent() as usize;
    Buffer { address: bytes.as_mut_ptr(), count, datatype }
}

/// # Safety
///
/// `data` is left alone until the request has ended.
unsafe fn send(engine: &Arc<Engine>, data: Buffer<'_>) -> Request {
    let address = Address { context: CONTEXT, to: ME, tag: 0 };
    // SAFETY: the caller's promise.
    let mut outgoing =
        engine.prepare(address, SendMode::Standard, unsafe { Stream::new(data) }.unwrap());
    let id = engine.send(&mut engine.lock(), &mut outgoing);
    engine.request(id, CALL)
}

/// # Safety
///
/// As for [`send`].
unsafe fn receive(engine: &Arc<Engine>, into: Buffer<'_>) -> Request {
    let pattern = Pattern { context: CONTEXT, source: Some(ME), tag: None };
    // SAFETY: the caller's promise.
    let id = engine.receive(&mut engine.lock(), pattern, unsafe { Stream::new(into) }.unwrap());
    engine.message_request(id, CALL, &engine.everyone(), false)
}

/// Bytes 0, 2, 4 and 6 of every 8. A cursor borrows from it.
fn with_gaps() -> Datatype {
    BYTE.indexed([0, 2, 4, 6].map(|at| (at, 1))).unwrap().resized(0, 8).unwrap()
}

#[test]
fn accesses_outlive_their_datatypes_and_each_has_its_own_result() {
    let (engine, datatype) = (engine(), with_gaps());
    let (mut data, mut sums, mut all) = (Vec::from_iter(1..=16), vec![10; 8], vec![9; LONG]);
    let (mut lost, sum) = (vec![9; 1], Reduction::new(Op::Sum, Scalar::U8).unwrap());
    let place = |offset, count, datatype| Place { offset, count, datatype };
    // SAFETY: each buffer is left alone until its request has ended, and has its place's size.
    let [put, refused, fetch, get] = unsafe {
        let operand = over(&mut sums, BYTE);
        [
            origin::Access::put(over(&mut data, &datatype), place(1, 2, &datatype)),
            origin::Access::put(over(&mut lost, BYTE), place(LONG as isize, 1, BYTE)),
            origin::Access::accumulate(sum, operand, Some(operand), place(0, 8, BYTE)),
            origin::Access::get(over(&mut all, BYTE), place(0, LONG, BYTE)),
        ]
    };
    drop(datatype);
    let [put, refused, fetch, get] = [put, refused, fetch, get].map(|it| submit(&engine, it));
    put.wait().map(|_| drop(data)).unwrap();
    assert_eq!(refused.wait().map(|_| drop(lost)).unwrap_err().class(), ErrorClass::RmaRange);
    fetch.wait().and(get.wait()).unwrap();
    assert_eq!(sums, [0, 1, 0, 3, 0, 5, 0, 7]);
    assert_eq!(all[..10], [10, 11, 10, 13, 10, 15, 10, 17, 0, 9]);
    assert_eq!(all[LONG - 1], 0);
}

#[test]
fn what_is_cancelled_leaves_its_buffer_alone() {
    let (engine, mut long, mut short) = (engine(), vec![1; LONG], vec![0; 1]);
    // SAFETY: each buffer is left alone until its request has ended.
    unsafe {
        let receiving = receive(&engine, over(&mut short, BYTE));
        receiving.cancel();
        assert_eq!(receiving.wait().unwrap_err().class(), ErrorClass::Cancelled);
        let sending = send(&engine, over(&mut long, BYTE));
        assert!(sending.test().is_none());
        sending.cancel();
        assert_eq!(sending.wait().unwrap_err().class(), ErrorClass::Cancelled);
        drop((long, short));

        let (mut data, mut into) = (vec![7; 3], vec![0; 3]);
        send(&engine, over(&mut data, BYTE)).wait().unwrap();
        receive(&engine, over(&mut into, BYTE)).wait().unwrap();
        assert_eq!(into, data);
    }
}

#[test]
fn a_detached_request_keeps_its_buffer_until_it_ends_and_no_longer() {
    let (engine, mut data, mut into) = (engine(), vec![5; LONG], vec![0; 16]);
    let (kept, dropped) = mpsc::channel::<()>();
    // SAFETY: the send keeps its buffer, and the other is left alone until its request has ended.
    unsafe {
        send(&engine, over(&mut data, BYTE)).detach(Box::new((data, kept)));
        assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Empty));
        let status = receive(&engine, over(&mut into, &with_gaps())).wait().unwrap().unwrap();
        assert_eq!((status.len, status.received), (LONG, 8));
    }
    assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    assert_eq!(into, [5, 0].repeat(8));
}

#[test]
fn a_schedule_is_carried_on_by_the_thread_that_ends_its_step() {
    let engine = engine();
    let own = engine.clone();
    let steps = async move {
        for expected in [1, 2] {
            let mut into = vec![0];
            // SAFETY: the buffer is left alone until the request has ended.
            let receiving = unsafe { receive(&own, over(&mut into, BYTE)) };
            receiving.await?;
            ensure!(into == [expected], Other, "{into:?} has come");
        }
        Ok(())
    };
    let schedule = engine.schedule(CALL, Box::pin(steps));
    assert!(schedule.test().is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for mut data in [vec![1], vec![3]] {
                // SAFETY: as above.
                unsafe { send(&engine, over(&mut data, BYTE)) }.wait().unwrap();
                engine.serve_once();
            }
        });
    });
    assert_eq!(schedule.wait().unwrap_err().to_string(), "[3] has come");
}
