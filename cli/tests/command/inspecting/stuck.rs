//! `farwin why`, on jobs that are stuck.

use farwin::{Assertions, Guest, OWNER, Sharing, Window};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::stage::{Stage, TRANSPORTS, stay};

#[track_caller]
fn assert_says(told: &str, expected: &[&str]) {
    for expected in expected {
        assert!(told.contains(expected), "no {expected:?} in:\n{told}");
    }
}

#[test]
fn a_lock_cycle_is_named_without_the_rank_that_only_waits_for_it() {
    for transport in TRANSPORTS {
        let stage = Stage::new(4, transport, |job| {
            let (window, me) = (Window::<u8>::allocate(job.world(), 1)?, job.rank());
            window.set_name("accounts");
            window.lock_exclusive(me, |_| {
                job.world().barrier()?;
                window.lock_exclusive((me + 1) % 3, |epoch| epoch.write((me + 1) % 3, 0, &[1]))
            })
        });
        let told = stage.why(4);
        assert_says(
            &told,
            &[
                "lock cycle: rank 0 -> rank 1 -> rank 2 -> rank 0\n",
                "on window \"accounts\"\n    for the lock on rank 2, behind rank 2\n",
            ],
        );
        assert!(!told.contains("at fault"), "{told}");
    }
}

#[test]
fn a_rank_that_has_all_of_a_large_window_locked_is_named_by_a_writer_anywhere() {
    let stage = Stage::new(9, "tcp", |job| {
        let window = Window::<u8>::allocate(job.world(), 1)?;
        if job.rank() == 7 {
            return window.lock_all(|_| job.world().barrier().and_then(|()| stay()));
        }
        job.world().barrier()?;
        if job.rank() == 2 { window.lock_exclusive(2, |_| Ok(())) } else { stay() }
    });
    let expected = ["for the lock on rank 2, behind rank 7\n", "at fault: rank 7 (process"];
    assert_says(&stage.why(1), &expected);
}

#[test]
fn the_ranks_that_missed_a_fence_are_named() {
    for transport in TRANSPORTS {
        let stage = Stage::new(5, transport, |job| {
            let window = Window::<u8>::allocate(job.world(), 1)?;
            window.set_name("grid");
            window.fence(|_| Ok(()))?;
            if matches!(job.rank(), 1 | 3) { stay() } else { window.fence(|_| Ok(())) }
        });
        let told = stage.why(3);
        assert_says(
            &told,
            &[
                "ranks 0, 2, 4 have waited up to N s in fence on window \"grid\"\n",
                "for ranks 1, 3, which have not reached it\n",
                "at fault: rank 1 (process",
                "at fault: rank 3 (process",
            ],
        );
        assert_eq!(told.matches("at fault").count(), 2, "{told}");
    }
}

#[test]
fn a_fence_against_a_barrier_is_a_cycle() {
    let stage = Stage::new(2, "shm", |job| {
        let window = Window::<u8>::allocate(job.world(), 1)?;
        if job.rank() == 0 { window.fence(|_| Ok(())) } else { job.world().barrier() }
    });
    assert_says(
        &stage.why(2),
        &["rank 1 has waited N s in barrier\n", "  cycle: rank 0 -> rank 1 -> rank 0"],
    );
}

#[test]
fn every_kind_of_wait_leads_to_the_rank_that_is_elsewhere() {
    let stage = Stage::new(7, "shm", |job| {
        let (world, me) = (job.world(), job.rank());
        let window = Window::<u8>::allocate(world, 1)?;
        let pair_with = |rank| world.create(&world.group().include(&[0, rank])?);
        let (creating, broadcasting, freeing) = (pair_with(3)?, pair_with(4)?, pair_with(5)?);
        let freed = freeing.map(|pair| Window::<u8>::allocate(&pair, 1)).transpose()?;
        let first = world.group().include(&[0])?;
        match me {
            1 => window.start(&first, Assertions::NONE, |_| Ok(())),
            2 => window.post(&first, Assertions::NONE)?.wait(),
            3 => Window::<u8>::allocate(&creating.unwrap(), 1).map(drop),
            4 => broadcasting.unwrap().broadcast(&mut [0_u8], 0),
            5 => Ok(freed.unwrap().free()?),
            6 => window.wait_for_notifications(0, 1, Some(0)).map(drop),
            _ => stay(),
        }
    });
    let told = stage.why(6);
    let calls = ["start", "wait on", "create", "broadcast", "free", "wait for notifications"];
    for (rank, call) in (1..).zip(calls) {
        assert_says(&told, &[&format!("rank {rank} has waited N s in {call}")]);
    }
    assert_eq!(
        [told.matches("for rank 0").count(), told.matches("at fault").count()],
        [6, 1],
        "{told}"
    );
}

#[test]
fn a_rank_that_never_joined_is_named() {
    let stage = Stage::with(3, &[("RANKS", "0 2")], |_| stay());
    assert_says(&stage.why(2), &["s in init\n", "at fault: rank 1 has not joined the job"]);
}

#[test]
fn a_stopped_rank_is_unreachable_until_it_goes_on() {
    let stage = Stage::new(3, "shm", |job| {
        let window = Window::<u8>::allocate(job.world(), 1)?;
        window.set_name("grid");
        if job.rank() == 1 { stay() } else { job.world().barrier() }
    });
    stage.named_window("grid", 3);
    let pid = stage.json_when(&["ls"], |_| true)[0]["ranks"][1]["pid"].as_i64().unwrap();
    let pid = Pid::from_raw(pid as i32);
    kill(pid, Signal::SIGSTOP).unwrap();
    stage.json_when(&["ls"], |jobs| jobs[0]["ranks"][1]["liveness"] == "LIVENESS_UNREACHABLE");
    assert_eq!(stage.named_window("grid", 2)["unreachable"], serde_json::json!([1]));
    assert_says(
        &stage.why(2),
        &[&format!("at fault: rank 1 (process {pid} on "), "does not answer"],
    );
    let missing = stage.run(&["inspect", "its own"]);
    assert_says(missing.outcome().1, &[&format!("was not found, but process {pid} on ")]);
    kill(pid, Signal::SIGCONT).unwrap();
    stage.named_window("grid", 3);
}

#[test]
fn a_guest_that_holds_the_lock_is_shown_and_not_taken_for_a_rank() {
    let stage = Stage::new(2, "tcp", |job| {
        let window = Window::<u8>::allocate(job.world(), 1)?;
        window.set_name("table");
        if job.rank() == 1 {
            job.world().barrier()?;
            return window.lock_shared(0, |epoch| epoch.write(0, 0, &[1]));
        }
        let _publication = window.publish("table", Sharing::Writable)?;
        Guest::<u8>::open("table")?.lock_exclusive(|epoch| {
            epoch.read(OWNER, 0, &mut [0])?;
            job.world().barrier()?;
            stay()
        })
    });
    assert_says(&stage.why(1), &["for the lock on rank 0, behind a guest\n"]);
    assert_says(&stage.text(&["inspect", "table"]), &["a guest (exclusive)  1 (shared)"]);
}
