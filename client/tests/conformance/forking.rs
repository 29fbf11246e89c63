//! What a forked child finds in farwin's memory.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use farwin::{Hints, Job, Result, Segment, Window};

use crate::harness::{is_emulated, scaled};
use crate::support::{
    NO_HINTS, neighbours, pattern, side_channel, status_kib, wait_until, windows,
};

everywhere! {
    a_child_reads_every_kind_of_memory_and_keeps_its_writes: 3,
    a_child_keeps_what_its_parent_and_the_neighbours_free_and_allocate_again: 2,
    a_fork_copies_nothing_and_leaves_memory_and_descriptors_flat: 2,
}

struct Child(libc::pid_t);

impl Child {
    fn run(body: impl FnOnce()) -> Self {
        // SAFETY: the children take no lock but the allocator's, which the C library sees to.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into()),
                pid => Self(pid),
            }
        }
    }

    #[track_caller]
    fn succeeds(self) {
        let mut status = 1;
        // SAFETY: `status` is writable.
        assert_eq!((unsafe { libc::waitpid(self.0, &mut status, 0) }, status), (self.0, 0));
    }
}

fn a_child_reads_every_kind_of_memory_and_keeps_its_writes(job: Job) -> Result<()> {
    const LEN: usize = 70_001;
    let (host, (before, after)) = (job.world().split_by_host()?, neighbours(&job));
    let hint = |key, value| Hints::new().with(key, value);
    let mut all = Vec::from(windows::<u8>(&job, LEN)?);
    all.push(Window::allocate_with(job.world(), LEN, &hint("mpool_hints", "page_size=2M"))?);
    all.push(Window::allocate_shared(&host, LEN, NO_HINTS)?);
    all.push(Window::allocate_shared(&host, LEN, &hint("alloc_shared_noncontig", "true"))?);
    let dynamic = Window::dynamic(job.world(), NO_HINTS)?;
    let attached = dynamic.attach(job.alloc_mem(LEN, NO_HINTS)?)?;

    let mut segments = vec![attached.segment()];
    for window in &all {
        for rank in 0..window.group().size() {
            segments.extend(Some(window.shared_query(rank)?).filter(|it| !it.is_empty()));
        }
    }
    let own = || all.iter().map(Window::local).chain([attached.segment()]);
    let hold = |seed| segments.iter().all(|it: &Segment<'_, u8>| it.to_vec() == pattern(seed, LEN));
    let fill = |seed| segments.iter().for_each(|it| it.write(0, &pattern(seed, LEN)).unwrap());
    own().try_for_each(|segment| segment.write(0, &pattern(1, LEN)))?;
    job.world().barrier()?;
    Child::run(|| {
        assert!(hold(1));
        Child::run(|| fill(2)).succeeds();
        assert!(hold(1));
        fill(3);
        Child::run(|| assert!(hold(3))).succeeds();
    })
    .succeeds();
    job.world().barrier()?;
    assert!(hold(1));

    // The device and the neighbours still reach the pages that the parent sees.
    for window in &all[..4] {
        window.fence(|epoch| epoch.write(after, 0, &pattern(10 + job.rank(), LEN)))?;
        assert!(window.local().to_vec() == pattern(10 + before, LEN));
    }
    Ok(())
}

/// Only rank 1 forks, so rank 0 frees memory without having seen a fork.
fn a_child_keeps_what_its_parent_and_the_neighbours_free_and_allocate_again(
    job: Job,
) -> Result<()> {
    let host = job.world().split_by_host()?;
    // The larger has a file of its own, whose pages would go back to the system.
    for len in [5000, 80 << 20] {
        let make = |value| {
            let window = Window::<u8>::allocate_shared(&host, len, NO_HINTS)?;
            let mut memory = job.alloc_mem::<u8>(len, NO_HINTS)?;
            memory[4999] = value;
            window.local().store(4999, value)?;
            job.world().barrier().map(|()| (window, memory))
        };
        let (window, memory) = make(7)?;
        let reused = side_channel(&format!("{len} bytes are reused"));
        let child = (job.rank() == 1).then(|| {
            Child::run(|| {
                wait_until(|| reused.exists());
                assert!((0..2).all(|rank| window.shared_query(rank).unwrap().load(4999) == Ok(7)));
                assert_eq!(memory[4999], 7);
            })
        });
        window.free()?;
        drop(memory);
        let _again = make(8)?;
        fs::write(reused, "").unwrap();
        child.into_iter().for_each(Child::succeeds);
    }
    Ok(())
}

fn a_fork_copies_nothing_and_leaves_memory_and_descriptors_flat(job: Job) -> Result<()> {
    let (host, len) =
        (job.world().split_by_host()?, if is_emulated() { 8 << 20 } else { 66 << 20 });
    let mut large = job.alloc_mem::<u8>(len, NO_HINTS)?;
    large.fill(1);
    let own = status_kib("RssAnon");
    Child::run(|| assert!(status_kib("RssAnon") + status_kib("RssShmem") < own + 4096)).succeeds();

    let churn = |rounds: usize| {
        for _ in 0..rounds {
            let window = Window::<u8>::allocate_shared(&host, 1 << 20, NO_HINTS)?;
            window.local().write(0, &large[..1 << 20])?;
            Child::run(|| {}).succeeds();
            window.free()?;
        }
        let count = |path| fs::read_dir(path).unwrap().count();
        Result::<_>::Ok((count("/proc/self/fd"), status_kib("RssShmem")))
    };
    let (before, after) = (churn(3)?, churn(scaled(200))?);
    // A chunk that has the control blocks fills up once, and a few are kept mapped.
    assert!(after.0 <= before.0 + 4 && after.1 <= before.1 + (64 << 10), "{before:?}, {after:?}");
    Ok(())
}
