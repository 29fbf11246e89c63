//! The threads that copy batches while the program does something else, and beside it while it waits.

use std::collections::VecDeque;
use std::sync::Arc;

use farwin_engine::fork::PerProcess;
use farwin_engine::{Result, ensure, thread};
use parking_lot::{Condvar, Mutex};

use super::copy::Copying;

/// With the thread that waits, these many fill the memory bus of most machines.
const MOST_THREADS: usize = 3;

static COPIERS: PerProcess<Copiers> = PerProcess::new();

#[derive(Default)]
struct Copiers {
    /// Each has a step taken in turn, so a long batch does not hold up a short one.
    queue: Mutex<VecDeque<Arc<Copying>>>,
    filled: Condvar,
    threads: Mutex<usize>,
}

/// Starts the threads, unless they are there. They sleep whenever there is nothing to copy.
pub(super) fn start() -> Result<()> {
    let copiers = COPIERS.get();
    let mut threads = copiers.threads.lock();
    if *threads == 0 {
        let others = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1);
        let spawn = |_| thread::spawn("farwin-copier", || copiers.serve()).ok();
        *threads = (0..others.clamp(1, MOST_THREADS)).map_while(spawn).count();
    }
    ensure!(*threads > 0, NoMem, "cannot start a thread to copy batches");
    Ok(())
}

pub(super) fn enqueue(copying: Arc<Copying>) {
    let copiers = COPIERS.get();
    copiers.queue.lock().push_back(copying);
    copiers.filled.notify_one();
}

impl Copiers {
    fn serve(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.filled.wait_while(&mut queue, |queue| queue.is_empty());
            let next = queue.pop_front();
            drop(queue);
            next.inspect(|copying| _ = copying.step(|| enqueue(copying.clone())));
        }
    }
}
