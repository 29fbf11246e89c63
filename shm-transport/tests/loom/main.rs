//! The ring's ends under loom: no race, no loss, and no sleeper that is never woken.

#[path = "../../src/ring/ends.rs"]
mod ends;
mod memory;

use ends::{Reader, Writer};
use loom::sync::{Arc, Notify};
use memory::{RECORD_LIMIT, Ring};

/// They fill the ring, wrap at an odd line, reuse lines that held data as lengths, and end on one
/// that was cleared ahead.
const LENGTHS: [usize; 5] = [RECORD_LIMIT, RECORD_LIMIT, RECORD_LIMIT, 1, 1];

#[test]
fn messages_arrive_whole_and_in_order_between_ends_that_sleep() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let (ring, bells) = (Ring::default(), Arc::new([Notify::new(), Notify::new()]));
        let (mut writer, mut reader) = (Writer::new(ring.clone()), Reader::new(ring));
        let writers_bells = bells.clone();
        let writing = loom::thread::spawn(move || {
            let [readers_bell, own_bell] = &*writers_bells;
            for (mark, len) in (1..).zip(LENGTHS) {
                while !writer.write(len, &mut |bytes| bytes.fill(mark)) {
                    writer.set_sleeping(true);
                    if !writer.has_room(len) {
                        own_bell.wait();
                    }
                }
                if writer.must_wake_reader() {
                    readers_bell.notify();
                }
            }
        });

        let ([own_bell, writers_bell], mut received) = (&*bells, Vec::new());
        while received.len() < LENGTHS.len() {
            reader.set_sleeping(true);
            if reader.is_empty() {
                own_bell.wait();
            }
            reader.set_sleeping(false);
            let taken = reader.take(|bytes| {
                received.push(bytes.to_vec());
                Ok(())
            });
            assert!(taken.is_ok());
            if reader.give_room() {
                writers_bell.notify();
            }
        }
        writing.join().unwrap();
        assert!(received.into_iter().eq((1..).zip(LENGTHS).map(|(mark, len)| vec![mark; len])));
    });
}

#[test]
fn a_writer_sees_whether_its_reader_waits_and_sleeps() {
    loom::model(|| {
        let (ring, when) = (Ring::default(), std::num::NonZeroU32::new(7));
        let (writer, reader) = (Writer::new(ring.clone()), Reader::new(ring));
        reader.set_waiting(when);
        assert_eq!((writer.reader_waited(), writer.reader_sleeps()), (when, false));
        reader.set_sleeping(true);
        assert_eq!((writer.reader_waited(), writer.reader_sleeps()), (when, true));
    });
}
