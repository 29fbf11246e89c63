//! Mixed work for a long time leaves a rank no larger. `SOAK_SECONDS` says for how long.

use std::time::{Duration, Instant};

use farwin::{Guest, Job, OWNER, Op, Result, Sharing, Window};

use crate::support::{neighbours, status_kib, wait_until, windows};

on!(stays_flat_on_mixed_hosts, Mixed, 3, soak);
on!(device stays_flat_on_rdma_and_mixed_hosts, MixedWithRdma, 3, soak);

const LEN: usize = 5000;
/// Leaves the processors to whatever else runs during a long soak.
const REST: Duration = Duration::from_millis(20);

fn round(job: &Job, lasting: &Window<u64>) -> Result<()> {
    let (before, after) = neighbours(job);
    for window in windows::<u64>(job, LEN)? {
        window.fence(|epoch| epoch.put(after, 0, &[1; LEN]))?;
        window.lock_all(|epoch| epoch.accumulate(before, 0, &[1; LEN], Op::Sum))?;
        job.world().duplicate()?.barrier()?;
        assert!(window.local().to_vec() == [2; LEN]);
    }
    let _publication = lasting.publish(&job.rank().to_string(), Sharing::Writable)?;
    job.world().barrier()?;
    Guest::open(&after.to_string())?
        .lock_exclusive(|epoch| epoch.fetch_op(OWNER, 0, 1u64, Op::Sum))?;
    job.world().barrier()
}

fn soak(job: Job) -> Result<()> {
    let seconds = std::env::var("SOAK_SECONDS").map_or(2, |text| text.parse().unwrap());
    let (lasting, mut rounds) = (Window::<u64>::allocate(job.world(), 1)?, 0);
    let mut work_for = |time: Duration| -> Result<()> {
        let (until, mut goes_on) = (Instant::now() + time, [1u8]);
        while goes_on == [1] {
            round(&job, &lasting)?;
            rounds += 1;
            std::thread::sleep(REST);
            goes_on = [u8::from(Instant::now() < until || rounds < 10)];
            job.world().broadcast(&mut goes_on, 0)?;
        }
        Ok(())
    };
    let held = || [std::fs::read_dir("/proc/self/fd").unwrap().count(), status_kib("VmPin")];
    let resident = || status_kib("RssAnon") + status_kib("RssShmem");

    work_for(Duration::from_secs(seconds) / 10)?;
    let (early, early_resident) = (held(), resident());
    work_for(Duration::from_secs(seconds))?;
    // The last guest's thread and link may take a moment to go.
    wait_until(|| held().iter().zip(early).all(|(&now, early)| now <= early));
    let report = format!(
        "{rounds} rounds: {early:?} and {early_resident} KiB, then {:?} and {} KiB",
        held(),
        resident()
    );
    assert!(resident() <= early_resident + 2048, "{report}");
    assert_eq!(lasting.local().load(0)?, rounds);
    eprintln!("{report}");
    Ok(())
}
