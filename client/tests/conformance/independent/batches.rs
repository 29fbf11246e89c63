//! What batches and notifications mean.

use std::thread;
use std::time::Duration;

use farwin::raw::{Span, named};
use farwin::{
    Blocks, ErrorClass, Format, Op, PublishOptions, Published, Reach, Result, Selection, Sizes,
    TransferOptions,
};

use super::parts::Part;
use super::{A_MOMENT, PLAINLY, Way, contents, get, large, put, whole};
use crate::harness::{is_emulated, scaled};
use crate::support::{block_on, expect_class, pattern, wait_until};

every_way! {
    blocks_of_any_size_land_where_they_belong,
    one_bad_block_keeps_all_from_moving,
    a_prepared_list_is_reused_by_index,
    a_notification_comes_only_after_its_data,
    a_read_only_window_keeps_its_format_and_its_bytes,
    transfers_need_no_call_and_keep_what_they_use,
}

one_way!(an_owner_that_takes_no_notifications_holds_a_bounded_number, Rings, unread_notifications);
one_way!(only_all_of_an_empty_region_is_mapped, Mapped, mapping);

/// Blocks that do not overlap on either side. Some adjoin, and some are empty.
fn scattered(rng: &mut fastrand::Rng, len: usize, largest: u64) -> [Vec<u64>; 3] {
    let (mut sizes, mut used) = (Vec::new(), largest);
    while used <= len as u64 / 2 && sizes.len() < if is_emulated() { 200 } else { 5000 } {
        let size = [0, rng.u64(..=largest.min(64)), rng.u64(..=largest), largest][rng.usize(..4)];
        used += size;
        sizes.push(size);
    }
    let mut place = |mut order: Vec<usize>| {
        rng.shuffle(&mut order[sizes.len() / 4..]);
        let (mut offsets, mut next) = (vec![0; sizes.len()], 0);
        for block in order {
            offsets[block] = next;
            next += sizes[block] + if rng.bool() { 0 } else { rng.u64(..=sizes[block]) };
        }
        offsets
    };
    let [local, remote] = [(); 2].map(|()| place((0..sizes.len()).collect()));
    [local, remote, sizes]
}

fn blocks_of_any_size_land_where_they_belong(way: Way) -> Result<()> {
    let ((_owner, ticket), len, mut rng) =
        (Part::owner("blocks"), large(), fastrand::Rng::with_seed(1));
    let (remote, mut theirs) = (way.open(&ticket)?, vec![0; len]);
    for (round, largest) in [1, 300, 4096, 70_000, len as u64 / 8].into_iter().enumerate() {
        let mut mine = pattern(round, len);
        let local = farwin::register(mine.clone());
        for is_put in [true, false] {
            let [here, there, sizes] = &scattered(&mut rng, len, largest);
            let blocks = Blocks { local: here, remote: there, sizes: Sizes::Each(sizes) };
            match is_put {
                true => remote.put_blocks(&local, blocks, PLAINLY)?.wait()?,
                false => remote.get_blocks(&local, blocks, PLAINLY)?.wait()?,
            }
            for ((&here, &there), &size) in here.iter().zip(there).zip(sizes) {
                let here = &mut mine[here as usize..][..size as usize];
                let there = &mut theirs[there as usize..][..size as usize];
                if is_put { there.copy_from_slice(here) } else { here.copy_from_slice(there) }
            }
        }
        assert!(contents(&local) == mine && get(&remote, len)? == theirs, "up to {largest} bytes");
    }
    Ok(())
}

fn one_bad_block_keeps_all_from_moving(way: Way) -> Result<()> {
    let (memory, local) = (way.memory(100), farwin::register(vec![1u8; 200]));
    let window = farwin::publish("small", &memory)?;
    let remote = way.open(window.ticket())?;
    let notify = TransferOptions { notify: Some(b"never"), timeout: None };
    for (here, there, class) in [
        (&[0, 191][..], &[0, 0][..], ErrorClass::RmaRange),
        (&[0, 0], &[0, 91], ErrorClass::RmaRange),
        (&[0, 0], &[0, u64::MAX], ErrorClass::RmaRange),
        (&[0, 0], &[0], ErrorClass::Count),
    ] {
        let blocks = Blocks { local: here, remote: there, sizes: Sizes::Same(10) };
        expect_class(remote.put_blocks(&local, blocks, notify), class);
        expect_class(remote.get_blocks(&local, blocks, notify), class);
    }
    let verbose =
        TransferOptions { notify: Some(&[0; named::MAX_NOTIFICATION + 1]), timeout: None };
    expect_class(remote.put_blocks(&local, whole(&memory), verbose), ErrorClass::Size);
    expect_class(remote.fetch_op(93, 1u64, Op::Sum), ErrorClass::RmaRange);
    expect_class(remote.fetch_op(0, 1f32, Op::BitAnd), ErrorClass::Op);
    expect_class(remote.compare_exchange(0, 0f32, 1.0), ErrorClass::Type);

    assert!(get(&remote, 100)? == [0; 100] && contents(&local) == [1; 200]);
    assert_eq!(window.next_notification(Some(Duration::ZERO))?, None);
    let nothing = farwin::publish("nothing", &way.memory(0))?;
    assert_eq!(get(&farwin::open(nothing.ticket())?, 0)?, []);
    Ok(())
}

fn a_prepared_list_is_reused_by_index(way: Way) -> Result<()> {
    let (memory, local) = (way.memory(16), farwin::register(b"aabbccdd".to_vec()));
    let window = farwin::publish("pages", &memory)?;
    let blocks = Blocks { local: &[0, 2, 4, 6], remote: &[0, 4, 8, 12], sizes: Sizes::Same(2) };
    let pages = way.open(window.ticket())?.prepare(&local, blocks)?;
    pages.put(Selection::Indices(&[3, 1]), PLAINLY)?.wait()?;
    pages.put(Selection::Pairs { local: &[2], remote: &[0] }, PLAINLY)?.wait()?;
    expect_class(pages.put(Selection::Indices(&[2, 4]), PLAINLY), ErrorClass::RmaRange);
    assert_eq!(contents(&memory), b"cc\0\0bb\0\0\0\0\0\0dd\0\0");
    pages.get(Selection::All, PLAINLY)?.wait()?;
    assert_eq!(contents(&local), b"ccbb\0\0dd");
    Ok(())
}

fn a_notification_comes_only_after_its_data(way: Way) -> Result<()> {
    let memory = way.memory(large());
    let window = farwin::publish("told", &memory)?;
    let remote = way.open(window.ticket())?;
    for (round, len) in [0, 8, 100_000, large()].into_iter().enumerate() {
        let (local, word) = (farwin::register(pattern(round, len)), [round as u8; 3]);
        let notify = TransferOptions { notify: Some(&word), timeout: None };
        let transfer = remote.put_blocks(&local, whole(&local), notify)?;
        let told = block_on(window.notification())?;
        assert!(contents(&memory)[..len] == pattern(round, len) && told.data == word);
        transfer.wait()?;

        // Once it is told of a get, the owner may use its memory for something else.
        let back = farwin::register(vec![0; len]);
        let transfer = remote.get_blocks(&back, whole(&back), notify)?;
        assert_eq!(window.next_notification(None)?, Some(told));
        // SAFETY: the guest has finished with the bytes, or the test fails.
        unsafe { memory.local().as_mut_slice()[..len].fill(0xff) };
        transfer.wait()?;
        assert!(contents(&back) == pattern(round, len));
    }
    assert_eq!(window.next_notification(Some(A_MOMENT))?, None);
    thread::scope(|scope| {
        let waiters = [
            scope.spawn(|| window.next_notification(None).map(drop)),
            scope.spawn(|| block_on(window.notification()).map(drop)),
        ];
        window.close();
        for waiter in waiters {
            expect_class(waiter.join().unwrap(), ErrorClass::Win);
        }
    });
    Ok(())
}

fn unread_notifications(way: Way) -> Result<()> {
    let memory = way.memory(0);
    let window = farwin::publish("deaf", &memory)?;
    let nothing = way.open(window.ticket())?.prepare(&memory, whole(&memory))?;
    let tell = |number: u32| {
        nothing.put(
            Selection::All,
            TransferOptions { notify: Some(&number.to_le_bytes()), timeout: None },
        )
    };
    (0..1 << 16).try_for_each(|number| tell(number).map(drop))?;
    assert!(expect_class(tell(0)?.wait(), ErrorClass::NoMem).contains("unread notifications"));
    for number in 0..1u32 << 16 {
        assert_eq!(window.next_notification(None)?.unwrap().data, number.to_le_bytes());
    }
    tell(0)?.wait()
}

fn a_read_only_window_keeps_its_format_and_its_bytes(way: Way) -> Result<()> {
    static CONSTANT: [u8; 24_000] = [7; _];
    let span = Span { start: CONSTANT.as_ptr().cast_mut(), len: CONSTANT.len() };
    // SAFETY: it lasts for ever, and is not writable.
    let constant = unsafe { named::Region::new(span, false, Box::new(())) }?;
    expect_class(farwin::publish("weights", &constant), ErrorClass::ReadOnly);

    let memory = way.memory(span.len);
    let writable = farwin::publish("draft", &memory)?;
    let draft = way.open(writable.ticket())?;
    draft.put_blocks(&constant, whole(&memory), PLAINLY)?.wait()?;
    expect_class(draft.get_blocks(&constant, whole(&memory), PLAINLY), ErrorClass::ReadOnly);

    let mut options = PublishOptions::default();
    let format = Format { dtype: "bfloat16".into(), item_size: 2, shape: vec![3, 4000] };
    (options.read_only, options.format) = (true, Some(Format { item_size: 4, ..format.clone() }));
    expect_class(Published::new("weights", &memory, &options), ErrorClass::Size);
    options.format = Some(format.clone());
    for region in [&*memory, &constant] {
        let window = Published::new("weights", region, &options)?;
        let remote = farwin::open(window.ticket())?;
        assert!(remote.format() == Some(&format) && !remote.is_writable());
        expect_class(put(&remote, &memory), ErrorClass::ReadOnly);
        expect_class(remote.fetch_op(0, 1u8, Op::Sum), ErrorClass::ReadOnly);
        expect_class(remote.compare_exchange(0, 7u8, 0), ErrorClass::ReadOnly);
        assert!(remote.fetch_op(0, 0u8, Op::NoOp)? == 7 && get(&remote, span.len)? == CONSTANT);
    }
    Ok(())
}

fn transfers_need_no_call_and_keep_what_they_use(way: Way) -> Result<()> {
    let (memory, count) = (way.memory(large()), scaled(2000) as u64);
    let window = farwin::publish("kept", &memory)?;
    let size = large() as u64 / count;
    {
        let (remote, ones) =
            (way.open(window.ticket())?, farwin::register(vec![1u8; size as usize]));
        for block in 0..count {
            let blocks = Blocks { local: &[0], remote: &[block * size], sizes: Sizes::Same(size) };
            drop(remote.put_blocks(
                &ones,
                blocks,
                TransferOptions { notify: Some(&[]), timeout: None },
            )?);
        }
    }
    (0..count).try_for_each(|_| window.next_notification(None).map(drop))?;
    assert!(contents(&memory)[..(count * size) as usize] == vec![1; (count * size) as usize]);

    let (remote, mut twos) = (way.open(window.ticket())?, farwin::register(vec![2; large()]));
    let transfer = put(&remote, &twos)?;
    wait_until(|| memory.local().load(large() - 1).unwrap() == 2);
    block_on(&transfer)?;
    assert!(transfer.cancel().is_ok() && twos.get_mut().is_some());
    assert!(contents(&memory) == *twos.into_memory().unwrap());
    Ok(())
}

fn mapping(_: Way) -> Result<()> {
    let mut memory = farwin::empty::<u8>(8192)?;
    assert!(memory.get_mut().is_some());
    for (len, reach) in [(4096, Reach::CrossMemory), (8192, Reach::Mapped)] {
        let view = Span { len, ..memory.span() };
        // SAFETY: the clone keeps the memory.
        let view = unsafe { named::Region::new(view, true, Box::new(memory.clone())) }?;
        let window = farwin::publish("view", &view)?;
        assert_eq!(farwin::open(window.ticket())?.reach(), reach);
    }
    assert!(memory.get_mut().is_none(), "a guest could have kept its mapping");
    Ok(())
}
