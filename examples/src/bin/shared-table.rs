//! A lookup table that is stored once on each host, however many ranks run there.
//!
//! The ranks of a host each fill a part of one shared window. Then every one of them reads the
//! whole of it as an ordinary slice.

use anyhow::{Result, ensure};
use farwin::{Hints, Window};

const ENTRIES: usize = 50_000;

/// How many steps the Collatz sequence takes from `n` to 1.
fn steps(n: usize) -> u32 {
    let next = |&n: &usize| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    std::iter::successors(Some(n), next).count() as u32 - 1
}

fn main() -> Result<()> {
    let job = farwin::init()?;
    let host = job.world().split_by_host()?;

    // The host's first rank brings all the memory, and the others ask where it is.
    let len = if host.rank() == 0 { ENTRIES } else { 0 };
    let window = Window::<u32>::allocate_shared(&host, len, &Hints::new())?;
    let table = window.shared_query(0)?;

    let part = host.rank() * ENTRIES / host.size()..(host.rank() + 1) * ENTRIES / host.size();
    window.fence(|_| part.into_iter().try_for_each(|n| table.store(n, steps(n))))?;

    // SAFETY: every rank has the same element type, and since the fence none of them writes.
    let table = unsafe { table.as_slice() };
    ensure!(table.iter().copied().eq((0..ENTRIES).map(steps)), "the table has a wrong entry");
    if host.rank() == 0 {
        println!("{} rank(s) share one table; 27 takes {} steps", host.size(), table[27]);
    }
    Ok(())
}
