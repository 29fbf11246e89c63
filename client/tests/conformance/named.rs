//! Named windows. Each guest is a process that starts after the job, with only its credential.

use std::env;
use std::process::{Command, Stdio};

use farwin::{
    Assertions, AsyncGuest, ErrorClass, Guest, Job, LockKind, OWNER, Op, Result, Sharing, Window,
};
use farwin_testkit::{Ended, run};

use crate::harness::scaled;
use crate::support::{
    NO_HINTS, expect_class, pattern, side_channel, status_kib, wait_until, windows,
};

everywhere! {
    a_guest_reads_and_updates_a_window_beside_its_ranks: 2,
    a_read_only_window_refuses_every_write_and_a_credential_every_other_name: 1,
    an_old_handle_is_stale_and_never_reaches_the_new_memory: 1,
    a_handle_does_not_outlive_an_owner_that_is_killed_and_restarts: 1,
    a_guest_that_dies_with_the_lock_holds_up_nobody: 1,
    guests_come_and_go_and_leave_nothing_behind: 1,
    tasks_share_a_guest_and_may_be_cancelled: 1,
}

const LEN: usize = 300_000;

/// Plays the part of a guest, in the process that [`visit`] starts.
pub fn play(part: &str) -> Result<()> {
    match part {
        "update" => update(),
        "read" => read_only(),
        "linger" => linger(),
        "own" => own(),
        "die" => die(),
        "tasks" => tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(tasks()),
        _ => panic!("there is no part named {part}"),
    }
}

/// The guest is on another host, unless shared memory is forced.
fn visit(part: &str, credential: &str) -> Ended {
    let mut guest = Command::new(env::current_exe().unwrap());
    guest.args(env::args_os().skip(1)).env("CONFORMANCE_GUEST", part);
    guest.env("FARWIN_TOKEN", credential).env_remove("FARWIN_RANK").env_remove("FARWIN_SIZE");
    if env::var_os("FARWIN_TRANSPORT").is_none() {
        guest.env("FARWIN_HOST_ID", "elsewhere");
    }
    run(&mut guest)
}

fn open<T: farwin::bytemuck::Pod>(name: &str) -> Result<Guest<T>> {
    let guest = Guest::open(name)?;
    let best = if env::var_os("FARWIN_RDMA_DEVICE").is_some() { "tcp" } else { "rdma" };
    assert_eq!(
        guest.route().transport.unwrap().to_string(),
        env::var("FARWIN_TRANSPORT").unwrap_or(best.into())
    );
    Ok(guest)
}

/// Adds 1 to the first element by reading and writing it, and to the second atomically.
fn count(epoch: &farwin::Epoch<'_, u64>) -> Result<()> {
    let mut value = [0];
    epoch.read(0, 0, &mut value)?;
    epoch.write(0, 0, &[value[0] + 1])?;
    epoch.accumulate(0, 1, &[1], Op::Sum)
}

fn a_guest_reads_and_updates_a_window_beside_its_ranks(job: Job) -> Result<()> {
    for window in windows::<u64>(&job, LEN / 8)? {
        let mut rounds = [0];
        if job.rank() == 0 {
            window.local().store(2, 77)?;
            let publication = window.publish("a \"name\"\n", Sharing::Writable)?;
            std::thread::scope(|scope| -> Result<()> {
                let guest = scope.spawn(|| visit("update", &publication.credential()).succeeded());
                window.wait_for_notifications(5, 1, None)?;
                assert!(window.local().to_vec()[3..].iter().all(|&value| value == 9));
                guest.join().unwrap();
                window.lock_shared(0, |epoch| epoch.accumulate(0, 2, &[0], Op::Replace))
            })?;
        } else {
            // The other rank contends for the lock for as long as the guest is there.
            while window.lock_exclusive(0, |epoch| {
                count(epoch).and_then(|()| epoch.fetch_op(0, 2, 0, Op::NoOp))
            })? != 0
                || window.lock_shared(0, |epoch| epoch.fetch_op(0, 3, 0, Op::NoOp))? == 0
            {
                rounds[0] += 1;
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            rounds[0] += 1;
        }
        job.world().all_reduce(&mut rounds, Op::Sum)?;
        assert!(
            job.rank() != 0 || window.local().to_vec()[..2] == [rounds[0] + scaled(500) as u64; 2]
        );
    }
    Ok(())
}

fn update() -> Result<()> {
    let guest = open::<u64>("a \"name\"\n")?;
    assert!(guest.len() == LEN / 8 && guest.is_writable());
    (0..scaled(500)).try_for_each(|_| guest.lock_exclusive(count))?;
    let (data, mut back) = (vec![9; LEN / 8 - 3], vec![0; LEN / 8 - 3]);
    guest.lock_exclusive(|epoch| {
        assert_eq!(epoch.compare_and_swap(OWNER, 2, 77, 78)?, 77);
        expect_class(epoch.put(OWNER, 4, &data), ErrorClass::RmaRange);
        epoch.put_notify(OWNER, 3, &data, 5)?;
        epoch.flush(OWNER)?;
        epoch.get(OWNER, 3, &mut back)
    })?;
    assert!(back == data);
    Ok(())
}

fn a_read_only_window_refuses_every_write_and_a_credential_every_other_name(
    job: Job,
) -> Result<()> {
    let window = Window::create(job.world(), pattern(1, LEN), NO_HINTS)?;
    let _other = window.publish("other", Sharing::Writable)?;
    let publication = window.publish("reference", Sharing::ReadOnly)?;
    visit("read", &publication.credential()).succeeded();
    assert!(window.local().to_vec() == pattern(1, LEN));

    for name in ["other", "", &"x".repeat(2 << 20)] {
        expect_class(window.publish(name, Sharing::ReadOnly), ErrorClass::Name);
    }
    expect_class(Guest::<u8>::open("absent"), ErrorClass::Name);
    expect_class(
        Window::<u8>::dynamic(job.world(), NO_HINTS)?.publish("heap", Sharing::ReadOnly),
        ErrorClass::RmaFlavor,
    );
    Ok(())
}

fn read_only() -> Result<()> {
    let (guest, large, mut all) = (open::<u8>("reference")?, vec![0; LEN], vec![0; LEN]);
    guest.lock_shared(|epoch| {
        for write in [
            epoch.put(OWNER, 0, &[0]),
            epoch.put(OWNER, 0, &large),
            epoch.put_notify(OWNER, 0, &[], 0),
            epoch.accumulate(OWNER, 0, &[1], Op::Sum),
            epoch.compare_and_swap(OWNER, 0, 7, 0).map(drop),
        ] {
            expect_class(write, ErrorClass::ReadOnly);
        }
        assert_eq!(epoch.fetch_op(OWNER, 1, 0, Op::NoOp)?, 8);
        epoch.get(OWNER, 0, &mut all)
    })?;
    assert!(all == pattern(1, LEN) && !guest.is_writable());
    assert!(expect_class(Guest::<u8>::open("other"), ErrorClass::Arg).contains("credential"));
    Ok(())
}

fn an_old_handle_is_stale_and_never_reaches_the_new_memory(job: Job) -> Result<()> {
    let old = Window::<u8>::allocate(job.world(), LEN)?;
    let publication = old.publish("slot", Sharing::Writable)?;
    let credential = publication.credential();
    let guest = std::thread::spawn(move || visit("linger", &credential).succeeded());
    old.wait_for_notifications(0, 1, None)?;
    drop(publication);
    old.free()?;

    let new = Window::<u8>::allocate(job.world(), LEN)?;
    let _publication = new.publish("slot", Sharing::Writable)?;
    std::fs::write(side_channel("republished"), "").unwrap();
    guest.join().unwrap();
    assert!(new.local().to_vec() == [&[3][..], &[0; LEN - 1]].concat());
    Ok(())
}

fn a_handle_does_not_outlive_an_owner_that_is_killed_and_restarts(_: Job) -> Result<()> {
    let start = || {
        let mut owner = Command::new(env::current_exe().unwrap());
        owner.args(env::args_os().skip(1)).env("CONFORMANCE_GUEST", "own");
        let owner = owner.env("FARWIN_JOB", "owner").stdin(Stdio::piped()).spawn().unwrap();
        wait_until(|| Guest::<u8>::open("slot").is_ok());
        Guest::<u8>::open("slot").map(|guest| (owner, guest))
    };
    let fill = |guest: &Guest<u8>| guest.lock_shared(|epoch| epoch.put(OWNER, 0, &[1; LEN]));
    let (mut owner, old) = start()?;
    fill(&old)?;
    owner.kill().and(owner.wait()).unwrap();
    wait_until(|| Guest::<u8>::open("slot").is_err());

    let (mut owner, new) = start()?;
    assert!(expect_class(fill(&old), ErrorClass::ProcAborted).contains("is stale"));
    assert!(new.generation() > old.generation());
    let mut found = vec![1; LEN];
    new.lock_shared(|epoch| epoch.get(OWNER, 0, &mut found))?;
    assert!(found == [0; LEN] && owner.wait().unwrap().success());
    Ok(())
}

/// Publishes a window until its input ends.
fn own() -> Result<()> {
    let job = farwin::init()?;
    let window = Window::<u8>::allocate(job.world(), LEN)?;
    let _publication = window.publish("slot", Sharing::Writable)?;
    std::io::stdin().lines().count();
    Ok(())
}

fn linger() -> Result<()> {
    let old = open::<u8>("slot")?;
    // The owner may withdraw the name before this epoch has ended.
    let _ = old.lock_shared(|epoch| epoch.put_notify(OWNER, 0, &[1], 0));
    wait_until(|| side_channel("republished").exists());
    let stale = old
        .lock_with(LockKind::Shared, Assertions::NO_CHECK, |epoch| epoch.put(OWNER, 0, &[2; LEN]));
    assert!(expect_class(stale, ErrorClass::ProcAborted).contains("is stale"));

    let new = open::<u8>("slot")?;
    assert!(new.generation() > old.generation());
    new.lock_shared(|epoch| epoch.put(OWNER, 0, &[3]))
}

fn a_guest_that_dies_with_the_lock_holds_up_nobody(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), LEN)?;
    let publication = window.publish("shared", Sharing::Writable)?;
    let other = Guest::<u8>::open("shared")?;
    assert_eq!(visit("die", &publication.credential()).status.code(), Some(9));
    for _every_reader in 0..3 {
        let read = other.lock_shared(|epoch| epoch.read(OWNER, 0, &mut [0]));
        assert!(expect_class(read, ErrorClass::ProcAborted).contains("half written"));
    }
    let warning = expect_class(window.lock_exclusive(0, |_| Ok(())), ErrorClass::ProcAborted);
    assert!(warning.contains("half written"), "{warning}");
    other.lock_exclusive(|epoch| epoch.put(OWNER, 0, &[4; LEN]))?;
    assert!(window.local().to_vec() == [4; LEN]);
    Ok(())
}

fn die() -> Result<()> {
    open::<u8>("shared")?.lock_exclusive(|epoch| {
        epoch.read(OWNER, 0, &mut [0])?;
        epoch.put(OWNER, 0, &[1; LEN])?;
        std::process::exit(9)
    })
}

fn guests_come_and_go_and_leave_nothing_behind(job: Job) -> Result<()> {
    let window = Window::<u64>::allocate(job.world(), 2)?;
    let churn = |rounds| {
        let _publication = window.publish("counter", Sharing::Writable)?;
        (0..rounds).try_for_each(|_| Guest::open("counter")?.lock_exclusive(count))
    };
    let held = || {
        (
            std::fs::read_dir("/proc/self/fd").unwrap().count(),
            status_kib("Threads"),
            status_kib("VmPin"),
        )
    };
    churn(1)?;
    let before = held();
    churn(scaled(100) + 2)?;
    // A thread that has been joined may be listed for a moment longer.
    wait_until(|| held() <= before);
    assert_eq!(window.local().to_vec(), [scaled(100) as u64 + 3; 2]);
    Ok(())
}

fn tasks_share_a_guest_and_may_be_cancelled(job: Job) -> Result<()> {
    let window = Window::<u64>::allocate(job.world(), LEN / 8)?;
    visit("tasks", &window.publish("table", Sharing::Writable)?.credential()).succeeded();
    assert_eq!(window.local().to_vec()[..10], [8, 100, 101, 102, 103, 104, 105, 106, 107, 5]);
    Ok(())
}

async fn tasks() -> Result<()> {
    let table = AsyncGuest::<u64>::open("table").await?;
    let claim = |table: AsyncGuest<u64>| async move {
        let slot = table.fetch_op(0, 1, Op::Sum).await?;
        table.put(1 + slot as usize, vec![100 + slot]).await
    };
    let tasks: Vec<_> = (0..8).map(|_| tokio::spawn(claim(table.clone()))).collect();
    for task in tasks {
        task.await.unwrap()?;
    }
    for _ in 0..20 {
        let mut get = std::pin::pin!(table.get(10, vec![0; LEN / 8 - 10]));
        // Started, and then dropped.
        let _ = std::future::poll_fn(|context| std::task::Poll::Ready(get.as_mut().poll(context)))
            .await;
    }
    table.accumulate(9, vec![2], Op::Sum).await?;
    assert_eq!(table.compare_and_swap(9, 2, 3).await?, 2);
    expect_class(table.get(LEN, vec![0]).await, ErrorClass::RmaRange);

    // The blocking API works inside a runtime too.
    open::<u64>("table")?.lock_shared(|epoch| epoch.accumulate(OWNER, 9, &[2], Op::Sum))?;
    assert_eq!(table.get(8, vec![0; 2]).await?, [107, 5]);
    Ok(())
}
