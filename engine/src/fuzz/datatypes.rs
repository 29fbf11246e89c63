//! Datatypes built from arbitrary numbers, cut into the runs that travel, and decoded again.

use crate::datatype::{ArrayOrder, Cursor, Datatype, Dimension, Field, RunList, Scalar};
use crate::wire::{Command, Message, Runs};
use crate::{Context, Result};

const ROOM: usize = 1024;
/// Only the start of a huge type is walked.
const BATCHES: usize = 8;

struct Numbers<'a>(std::slice::Iter<'a, u8>);

impl Numbers<'_> {
    /// Mostly small, and sometimes next to a power of two.
    fn signed(&mut self) -> isize {
        match self.0.next().copied().unwrap_or(1) {
            small @ ..=127 => isize::from(small % 16) * if small < 96 { 1 } else { -1 },
            large => (1isize << (large % 64)).wrapping_sub(isize::from(large >= 192)),
        }
    }

    fn count(&mut self) -> usize {
        self.signed().unsigned_abs()
    }

    fn derive(&mut self, child: &Datatype, other: &Datatype) -> Result<Datatype> {
        match self.count() % 7 {
            0 => child.contiguous(self.count()),
            1 => child.vector(self.count(), self.count(), self.signed()),
            2 => child.byte_vector(self.count(), self.count(), self.signed()),
            3 => child.indexed([(); 2].map(|()| (self.signed(), self.count()))),
            4 => child.resized(self.signed(), self.signed()),
            5 => Datatype::structure([child, other].map(|datatype| Field {
                offset: self.signed(),
                count: self.count(),
                datatype,
            })),
            _ => child.subarray(
                &[(); 2].map(|()| Dimension {
                    size: self.count(),
                    start: self.count(),
                    len: self.count(),
                }),
                ArrayOrder::RowMajor,
            ),
        }
    }
}

/// The bytes choose one constructor after another, and their arguments.
pub fn datatypes(input: &[u8]) {
    let mut numbers = Numbers(input.iter());
    let mut datatype = Datatype::scalar(Scalar::ALL[numbers.count() % Scalar::ALL.len()]);
    let (count, mut earlier) = (numbers.count(), datatype.clone());
    while numbers.0.len() > 0 {
        if let Ok(derived) = numbers.derive(&datatype, &earlier) {
            earlier = std::mem::replace(&mut datatype, derived);
        }
    }
    let (Ok(mut left), Ok(reach)) = (datatype.size_of(count), datatype.reach(count)) else {
        return;
    };
    // An access is checked against a window, which is never larger than this.
    if reach.end.checked_sub(reach.start).is_none() {
        return;
    }
    let (mut cursor, mut runs) = (Cursor::new(&datatype, count, 0), RunList::new());
    for _ in 0..BATCHES {
        if left == 0 {
            return assert!(cursor.next(1).is_none());
        }
        let size = cursor.batch(&mut runs, 1, left, ROOM, Runs::ENCODED_RUN);
        assert!(size > 0 && size == Runs::Listed(&runs).size());
        assert!(size + runs.len() * Runs::ENCODED_RUN <= ROOM);
        left -= size;
        for run in &runs {
            let covered = run.reach().expect("a run does not overflow");
            assert!(reach.start <= covered.start && covered.end <= reach.end);
        }
        let (window, command) =
            (Context { communicator: 0, lane: 0 }, Command::Get { runs: Runs::Listed(&runs) });
        let message = Message::Command { window, command };
        let mut bytes = vec![0; message.len()];
        message.write_to(&mut bytes);
        assert_eq!(Message::parse(&bytes), Some(message));
    }
}
