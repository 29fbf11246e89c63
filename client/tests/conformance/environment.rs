//! Hosts that are less than ideal: little locked memory, separate process ids, sudden ends.

use std::fs;

use farwin::{Job, Result, Window};

use crate::harness::{Outcome, Placement, Test, die};
use crate::support::{NO_HINTS, meet_outside, neighbours, pattern, windows};

const PAGE: usize = 4096;

fn pass_data_around(job: Job) -> Result<()> {
    let (before, after) = neighbours(&job);
    for window in windows::<u8>(&job, 100 * PAGE)? {
        window.fence(|epoch| epoch.write(after, 0, &pattern(job.rank(), 100 * PAGE)))?;
        assert!(window.local().to_vec() == pattern(before, 100 * PAGE));
    }
    Ok(())
}

on!(
    #[ignore = "needs user namespaces"]
    ranks_in_separate_pid_namespaces_get_the_same_results_with_unshare,
    ShmInPidNamespaces,
    3,
    pass_data_around
);

#[test]
fn killing_every_rank_leaves_no_file_behind() {
    let name = test_name!(killing_every_rank_leaves_no_file_behind);
    let list =
        |folder| Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
    // The ranks come this way too, so a fresh folder would itself be left behind.
    let temporary = concat!(env!("CARGO_TARGET_TMPDIR"), "/left-behind");
    fs::create_dir_all(temporary).unwrap();
    let before = (list(temporary), list("/dev/shm"));
    let scenario = |job: Job| {
        let windows = windows::<u8>(&job, PAGE)?;
        let _shared = Window::<u8>::allocate_shared(&job.world().split_by_host()?, PAGE, NO_HINTS)?;
        windows[1].fence(|epoch| epoch.put(neighbours(&job).1, 0, &[1]))?;
        meet_outside(&job);
        die()
    };
    Test::new(name, Placement::Mixed, 4)
        .launch(scenario, &[("TMPDIR", temporary)])
        .expect_finished(0..4);
    assert_eq!((list(temporary), list("/dev/shm")), before);
}

/// Each rank brings 64 MiB, and rank 1 writes the end of rank 0's.
fn use_a_large_window(job: Job) -> Result<()> {
    const LEN: usize = 64 << 20;
    let window = Window::create(job.world(), vec![0; LEN], NO_HINTS)?;
    let data = pattern(1, 10 * PAGE);
    window.fence(
        |epoch| if job.rank() == 1 { epoch.put(0, LEN - data.len(), &data) } else { Ok(()) },
    )?;
    let mut found = vec![0; data.len()];
    window.lock_shared(0, |epoch| epoch.read(0, LEN - data.len(), &mut found))?;
    assert!(found == data);
    Ok(())
}

#[test]
#[ignore = "needs root and an RDMA device: run it under rig/rxe"]
fn a_low_locked_memory_limit_is_one_warning_unless_verbs_are_forced_on_rdma() {
    let name = test_name!(a_low_locked_memory_limit_is_one_warning_unless_verbs_are_forced_on_rdma);
    let explanations = |outcome: &Outcome, kib| {
        let parts = [&format!("limit is {kib} KiB"), "are needed", "ulimit -l"];
        let lines = outcome.ranks.iter().flat_map(|rank| rank.stderr.lines());
        lines.filter(|line| parts.iter().all(|part| line.contains(part))).count()
    };
    for kib in ["64", "8192"] {
        let launch = |transport| {
            let variables = [("CONFORMANCE_LOCKED_KIB", kib), ("FARWIN_TRANSPORT", transport)];
            Test::new(name, Placement::ApartWithRdma, 2).launch(use_a_large_window, &variables)
        };
        let auto = launch("auto");
        auto.expect_finished(0..2);
        assert_eq!(explanations(&auto, kib), 1, "{:?}", auto.ranks);
        let forced = launch("rdma");
        assert!(forced.ranks.iter().all(|rank| !rank.status.success()));
        assert_eq!(explanations(&forced, kib), 2, "{:?}", forced.ranks);
    }
}
