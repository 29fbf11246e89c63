//! Which worker is whose.

use std::cell::OnceCell;

use parking_lot::Mutex;

use crate::Peer;

/// How many live threads have each, from number 1 on.
static THREADS: Mutex<[usize; Peer::WORKERS as usize]> = Mutex::new([0; _]);

thread_local! {
    static SHARE: OnceCell<Share> = const { OnceCell::new() };
}

/// A thread's place in `THREADS`.
struct Share(usize);

/// The number of the calling thread's worker: of the first `most`, the one that had the fewest threads when
/// this one first asked. A thread that is ending has none.
pub(super) fn own_worker(most: u8) -> Option<u8> {
    let choose = || {
        let mut threads = THREADS.lock();
        let index = (0..most.into()).min_by_key(|&index| threads[index]).unwrap_or(0);
        threads[index] += 1;
        Share(index)
    };
    SHARE.try_with(|share| share.get_or_init(choose).0 as u8 % most + 1).ok()
}

impl Drop for Share {
    fn drop(&mut self) {
        THREADS.lock()[self.0] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn live_threads_get_different_workers_and_one_that_ends_gives_its_own_back() {
        let of_another = || thread::spawn(|| own_worker(3)).join().unwrap();
        let (mine, next) = (own_worker(3), of_another());
        assert_eq!([mine, next, of_another(), own_worker(3)], [1, 2, 2, 1].map(Some));
    }
}
