//! Who takes part in an access: neither the coordinator nor, on verbs, the target.

use farwin::{Assertions, Job, Op, Result, Window};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Placement, Test};
use crate::support::{NO_HINTS, is_stopped, pattern, wait_until};

/// Has every pair talk in every way, for as many rounds as the test says.
fn talk(job: Job) -> Result<()> {
    let rounds: usize = std::env::var("ROUNDS").unwrap().parse().unwrap();
    let (window, everyone) =
        (Window::create(job.world(), vec![0usize; 4000], NO_HINTS)?, job.world().group());
    for _ in 0..rounds {
        for rank in 0..job.size() {
            window.lock_exclusive(rank, |epoch| {
                epoch.put(rank, 1, &[1; 3000])?;
                epoch.read(rank, 3500, &mut [0; 500])?;
                epoch.fetch_op(rank, 0, 1, Op::Sum)
            })?;
        }
        job.world().barrier()?;
        let exposure = window.post(&everyone, Assertions::NONE)?;
        window.start(&everyone, Assertions::NONE, |epoch| epoch.accumulate(0, 1, &[1], Op::Sum))?;
        exposure.wait()?;
        window.fence(|epoch| epoch.put(job.rank(), 2, &[1]))?;
    }
    assert_eq!(window.local().load(0)?, rounds * job.size());
    Ok(())
}

fn expect_equal_grpc_counts(test: Test) {
    let [silent, once, often] = ["0", "1", "30"].map(|rounds| {
        let outcome = test.launch(talk, &[("ROUNDS", rounds)]);
        outcome.expect_finished(0..4);
        outcome.grpc_messages
    });
    assert!(silent > 0 && silent == once && once == often, "{silent}, {once} and {often} messages");
}

#[test]
fn grpc_messages_do_not_grow_with_traffic_on_mixed_hosts() {
    let name = test_name!(grpc_messages_do_not_grow_with_traffic_on_mixed_hosts);
    expect_equal_grpc_counts(Test::new(name, Placement::Mixed, 4));
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn grpc_messages_do_not_grow_with_traffic_on_rdma() {
    let name = test_name!(grpc_messages_do_not_grow_with_traffic_on_rdma);
    expect_equal_grpc_counts(Test::new(name, Placement::Rdma, 4));
}

fn a_stopped_target_is_written_and_read(job: Job) -> Result<()> {
    const LEN: usize = 200_000;
    let target = Pid::from_raw(job.world().all_gather(&[std::process::id() as i32])?[1]).unwrap();
    for window in crate::support::windows::<u8>(&job, LEN)? {
        if job.rank() == 0 {
            window.lock_exclusive(1, |epoch| {
                epoch.put(1, 0, &[1])?;
                epoch.flush(1)?;
                kill_process(target, Signal::STOP).unwrap();
                wait_until(|| is_stopped(target));
                for len in [1, 8, 3000, LEN] {
                    let (data, mut back) = (pattern(len, len), vec![0; len]);
                    epoch.write(1, 0, &data)?;
                    epoch.flush(1)?;
                    epoch.read(1, 0, &mut back)?;
                    assert!(back == data && is_stopped(target));
                }
                kill_process(target, Signal::CONT).unwrap();
                Ok(())
            })?;
        }
        job.world().barrier()?;
        assert!(job.rank() == 0 || window.local().to_vec() == pattern(LEN, LEN));
    }
    Ok(())
}

on!(device a_stopped_target_is_written_and_read_on_rdma, Rdma, 2, a_stopped_target_is_written_and_read);
