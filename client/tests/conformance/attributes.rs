//! Keyvals and their callbacks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use farwin::{
    Callbacks, Communicator, Datatype, Error, ErrorClass, Job, Keyval, Object, Op, Result, Window,
};

use crate::support::{expect_class, neighbours};

everywhere! {
    a_delete_callback_may_call_the_library_at_free_and_at_the_end_of_the_job: 3,
}

type Log = Arc<Mutex<Vec<u32>>>;

fn logging<O: Object>(log: &Log, callbacks: Callbacks<O, u32>) -> Keyval<O, u32> {
    let log = log.clone();
    Keyval::new(callbacks.on_delete(move |_, value| {
        log.lock().unwrap().push(*value);
        Ok(())
    }))
}

fn a_delete_callback_may_call_the_library_at_free_and_at_the_end_of_the_job(
    job: Job,
) -> Result<()> {
    let (log, (before, after)) = (Log::default(), neighbours(&job));
    let (window, other) =
        (Window::<u32>::allocate(job.world(), 1)?, logging(&log, Callbacks::null()));
    other.set(&window, 100)?;
    let seen = log.clone();
    let last_words =
        Keyval::new(Callbacks::null().on_delete(move |window: &Window<u32>, value: &u32| {
            window.fence(|epoch| epoch.write(after, 0, &[*value]))?;
            seen.lock().unwrap().push(window.local().load(0)?);
            other.set(window, 200)
        }));
    last_words.set(&window, job.rank() as u32)?;
    window.free()?;

    let seen = log.clone();
    let at_the_end = Keyval::new(Callbacks::null().on_delete(move |_, world: &Communicator| {
        let window = Window::<u32>::allocate(world, 1)?;
        window.fence(|epoch| {
            (0..3).try_for_each(|rank| epoch.accumulate(rank, 0, &[100], Op::Sum))
        })?;
        seen.lock().unwrap().push(window.local().load(0)?);
        Ok(())
    }));
    at_the_end.set(job.alone(), job.world().duplicate()?)?;
    drop(job);
    assert_eq!(*log.lock().unwrap(), [before as u32, 100, 200, 300]);
    Ok(())
}

on!(each_value_is_deleted_once_and_last_set_first, Shm, 1, |job| {
    let (log, window) = (Log::default(), Window::<u8>::allocate(job.world(), 1)?);
    let keyvals = [(); 3].map(|()| logging(&log, Callbacks::null()));
    keyvals.iter().zip(1..).try_for_each(|(keyval, value)| keyval.set(&window, value))?;
    keyvals[0].set(&window, 4)?;
    keyvals[1].delete(&window)?;
    keyvals[1].delete(&window)?;
    assert_eq!(
        keyvals.each_ref().map(|keyval| keyval.get(&window).as_deref().copied()),
        [Some(4), None, Some(3)]
    );
    drop(keyvals);
    drop(window);
    assert_eq!(*log.lock().unwrap(), [1, 2, 4, 3]);
    assert_eq!(Arc::strong_count(&log), 1, "the keyvals go with their last attribute");
    Ok(())
});

fn check_copies<O: Object>(original: &O, duplicate: fn(&O) -> Result<O>) -> Result<()> {
    let log = Log::default();
    let doubling = Callbacks::null().on_copy(|_, value| Ok(Some(2 * value)));
    let keyvals = [Callbacks::null(), Callbacks::duplicate(), doubling]
        .map(|callbacks| logging(&log, callbacks));
    keyvals.iter().try_for_each(|keyval| keyval.set(original, 5))?;
    let copy = duplicate(original)?;
    assert_eq!(
        keyvals.each_ref().map(|keyval| keyval.get(&copy).as_deref().copied()),
        [None, Some(5), Some(10)]
    );

    let refusing =
        Callbacks::null().on_copy(|_, _| Err(Error::new(ErrorClass::Other, "no copies")));
    logging(&log, refusing).set(original, 0)?;
    assert_eq!(expect_class(duplicate(original).map(drop), ErrorClass::Other), "no copies");
    assert_eq!(*log.lock().unwrap(), [10, 5], "what was copied before the failure is deleted");
    Ok(())
}

on!(duplicating_runs_the_copy_callbacks, Shm, 2, |job| {
    check_copies(job.world(), Communicator::duplicate)?;
    check_copies(&Datatype::of::<u8>(), Datatype::duplicate)
});

on!(a_failing_delete_callback_fails_the_call_and_keeps_the_value, Shm, 2, |job| {
    static REFUSES: AtomicBool = AtomicBool::new(true);
    let keyval =
        Keyval::new(Callbacks::null().on_delete(|_, _: &u32| match REFUSES.load(Relaxed) {
            true => Err(Error::new(ErrorClass::Arg, "not yet")),
            false => Ok(()),
        }));
    let window = Window::<u8>::allocate(job.world(), 1)?;
    keyval.set(&window, 1)?;
    expect_class(keyval.set(&window, 2), ErrorClass::Arg);
    expect_class(keyval.delete(&window), ErrorClass::Arg);
    let refused = window.free().unwrap_err();
    assert_eq!(refused.to_string(), "not yet");
    let window = refused.into_inner();
    assert_eq!(*keyval.get(&window).unwrap(), 1);
    window.fence(|epoch| epoch.put(job.rank(), 0, &[1]))?;
    REFUSES.store(false, Relaxed);
    Ok(window.free()?)
});
