//! Accumulates, atomics and their domains.

use std::fmt::Debug;

use farwin::{Complex, Hints, Job, Located, Logical, Op, Reducible, Result, Window};

use crate::harness::scaled;
use crate::support::{neighbours, windows};

everywhere! {
    a_long_operand_is_free_on_return: 2,
    the_owner_a_neighbour_and_a_remote_rank_draw_different_tickets: 3,
    every_operation_gives_its_value_on_every_kind_of_element: 3,
    bulk_and_single_updates_are_atomic_against_each_other: 3,
    accumulates_from_one_origin_keep_their_order: 3,
    nic_atomics_are_granted_only_when_every_rank_has_a_device: 3,
}

fn the_owner_a_neighbour_and_a_remote_rank_draw_different_tickets(job: Job) -> Result<()> {
    windows(&job, 2)?.iter().try_for_each(|window| draw_tickets(&job, window))
}

fn draw_tickets(job: &Job, window: &Window<u64>) -> Result<()> {
    let each = scaled(10_000);
    let mine: Vec<_> = window
        .lock_shared(0, |epoch| (0..each).map(|_| epoch.fetch_op(0, 0, 1, Op::Sum)).collect())?;
    let mut tickets = job.world().all_gather(&mine)?;
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..3 * each as u64));

    window.lock_shared(0, |epoch| {
        let (mut guess, mut won) = (0, 0);
        while won < each / 10 {
            let found = epoch.compare_and_swap(0, 1, guess, guess + 1)?;
            won += usize::from(found == guess);
            guess = found + u64::from(found == guess);
        }
        Ok(())
    })?;
    let total = window.fence(|epoch| epoch.fetch_op(0, 1, 0, Op::NoOp))?;
    assert_eq!(total, 3 * (each / 10) as u64);
    Ok(())
}

/// Applies each operation to `start` with `operand`, as an array and as one element.
fn check<T: Reducible + Debug>(job: &Job, start: T, operand: T, results: &[(Op, T)]) -> Result<()> {
    const LEN: usize = 67;
    let results = [results, &[(Op::Replace, operand), (Op::NoOp, start)]].concat();
    let (after, len) = (neighbours(job).1, results.len() * (LEN + 1));
    let text = |values: &[T]| format!("{values:?}");
    for window in [
        Window::allocate(job.world(), len)?,
        Window::create(job.world(), vec![start; len], &Hints::new())?,
    ] {
        window.local().write(0, &vec![start; len])?;
        let mut previous = vec![operand; len];
        window.fence(|epoch| {
            for (index, (previous, &(op, _))) in
                previous.chunks_mut(LEN + 1).zip(&results).enumerate()
            {
                previous[LEN] = epoch.fetch_op(after, index * (LEN + 1) + LEN, operand, op)?;
                epoch.get_accumulate(
                    after,
                    index * (LEN + 1),
                    &[operand; LEN],
                    &mut previous[..LEN],
                    op,
                )?;
            }
            Ok(())
        })?;
        assert_eq!(text(&previous), text(&vec![start; len]));
        for (got, (op, expected)) in window.local().to_vec().chunks(LEN + 1).zip(&results) {
            assert_eq!(text(got), text(&[*expected; LEN + 1]), "{op:?}");
        }
    }
    Ok(())
}

fn every_operation_gives_its_value_on_every_kind_of_element(job: Job) -> Result<()> {
    use Op::*;
    macro_rules! integers {
        ($($integer:ty),+) => {$(
            let bitwise = [(BitAnd, 4), (BitOr, 14), (BitXor, 10)];
            let logical = [(LogicalAnd, 1), (LogicalOr, 1), (LogicalXor, 0)];
            let arithmetic = [(Sum, 18), (Product, 72), (Min, 6), (Max, 12)];
            check::<$integer>(&job, 12, 6, &[&bitwise[..], &logical, &arithmetic].concat())?;
        )+};
    }
    integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128);
    check(&job, i8::MIN, -1, &[(Sum, i8::MAX), (Max, -1)])?;
    check(&job, 1.5f32, -2.0, &[(Sum, -0.5), (Product, -3.0), (Min, -2.0), (Max, 1.5)])?;
    check(&job, 1.5f64, -2.0, &[(Sum, -0.5), (Product, -3.0), (Min, -2.0), (Max, 1.5)])?;
    let complex = [(Sum, Complex::new(4.0, 6.0)), (Product, Complex::new(-5.0, 10.0))];
    check(&job, Complex::new(1.0f64, 2.0), Complex::new(3.0, 4.0), &complex)?;
    let [no, yes] = [false, true].map(Logical::from);
    check(&job, yes, no, &[(LogicalAnd, no), (LogicalOr, yes), (LogicalXor, yes)])?;
    let at = |value: f32, location: i32| Located { value, location };
    check(&job, at(1.0, 5), at(2.0, 3), &[(MinLoc, at(1.0, 5)), (MaxLoc, at(2.0, 3))])?;
    check(&job, at(1.0, 5), at(1.0, 3), &[(MinLoc, at(1.0, 3)), (MaxLoc, at(1.0, 3))])
}

fn bulk_and_single_updates_are_atomic_against_each_other(job: Job) -> Result<()> {
    const LEN: usize = 20_000;
    let (rounds, ones) = (scaled(100) + 1, vec![1.0; LEN]);
    for window in windows::<f64>(&job, LEN)? {
        window.fence(|epoch| {
            (0..rounds).try_for_each(|_| {
                epoch.accumulate(0, 0, &ones, Op::Sum)?;
                epoch.fetch_op(0, LEN / 2, 1.0, Op::Sum).map(drop)
            })
        })?;
        let mut expected = vec![if job.rank() == 0 { 3.0 * rounds as f64 } else { 0.0 }; LEN];
        expected[LEN / 2] *= 2.0;
        assert!(window.local().to_vec() == expected);
    }
    Ok(())
}

fn accumulates_from_one_origin_keep_their_order(job: Job) -> Result<()> {
    let (after, rounds) = (neighbours(&job).1, scaled(200) as u32 + 1);
    for window in windows::<u32>(&job, 30_000)? {
        let mut seen = vec![0; rounds as usize];
        window.lock_shared(after, |epoch| {
            for (round, seen) in (1..).zip(seen.chunks_mut(1)) {
                epoch.accumulate(after, 0, &vec![round; 30_000], Op::Replace)?;
                epoch.accumulate(after, 29_999, &[3], Op::Product)?;
                epoch.get_accumulate(after, 29_999, &[], seen, Op::NoOp)?;
            }
            Ok(())
        })?;
        assert!(seen.into_iter().eq((1..=rounds).map(|round| 3 * round)));
    }
    Ok(())
}

fn nic_atomics_are_granted_only_when_every_rank_has_a_device(job: Job) -> Result<()> {
    let hints = Hints::new().with("farwin_atomics", "nic");
    let has_device = |communicator: &farwin::Communicator| -> Result<bool> {
        let mut all = [u8::from(
            crate::harness::is_emulated() && std::env::var_os("FARWIN_RDMA_DEVICE").is_none(),
        )];
        communicator.all_reduce(&mut all, Op::LogicalAnd).map(|()| all == [1])
    };
    let expected = if has_device(job.world())? { "nic" } else { "cpu" };
    for window in [
        Window::<u64>::allocate_with(job.world(), 102, &hints)?,
        Window::create(job.world(), vec![0; 102], &hints)?,
    ] {
        assert_eq!(window.hints().get("farwin_atomics"), Some(expected));
        draw_tickets(&job, &window)?;
        window.fence(|epoch| {
            epoch.accumulate(1, 2, &[1; 99], Op::Sum)?;
            epoch.accumulate(1, 101, &[job.rank() as u64 + 1], Op::Max)
        })?;
        assert!(job.rank() != 1 || window.local().to_vec()[2..] == [3; 100]);
    }
    let only_some =
        Hints::new().with("farwin_atomics", if job.rank() == 0 { "cpu" } else { "nic" });
    assert_eq!(
        Window::<u64>::allocate_with(job.world(), 1, &only_some)?.hints().get("farwin_atomics"),
        Some("cpu")
    );
    Ok(())
}

/// The owner and its neighbours map the memory, and still must not use their CPUs on it.
fn neighbours_share_the_nic_domain(job: Job) -> Result<()> {
    let window =
        Window::allocate_with(job.world(), 2, &Hints::new().with("farwin_atomics", "nic"))?;
    assert_eq!(window.hints().get("farwin_atomics"), Some("nic"));
    draw_tickets(&job, &window)
}

on!(device neighbours_share_the_nic_domain_on_rdma, MixedAllWithRdma, 3, neighbours_share_the_nic_domain);

fn a_long_operand_is_free_on_return(job: Job) -> Result<()> {
    const LEN: usize = 70_001;
    let times = |factor: u32| Vec::from_iter((0..LEN as u32).map(|index| index * factor));
    for window in windows::<u32>(&job, LEN + 1)? {
        let (other, mut previous) = (1 - job.rank(), vec![0; LEN]);
        window.fence(|epoch| {
            let mut operand = times(1);
            epoch.accumulate(other, 1, &operand, Op::Sum)?;
            operand.copy_from_slice(&times(2));
            epoch.get_accumulate(other, 1, &operand, &mut previous, Op::Sum)?;
            operand.fill(u32::MAX);
            Ok(())
        })?;
        assert!(previous == times(1));
        window.local().read(1, &mut previous)?;
        assert!(previous == times(3) && window.local().load(0)? == 0);
    }
    Ok(())
}
