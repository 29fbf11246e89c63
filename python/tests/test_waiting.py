"""Deadlines, cancelling, signals, the GIL and asyncio."""

import asyncio
import math
import signal
import socket
import threading
import time

import numpy as np
import pytest

import farwin


def assert_untouched_after_resuming(owner, remote, mine):
    mine[:] = 1
    owner.resume()
    assert remote[0] == 7 and (mine == 1).all()


def test_a_transfer_that_is_only_tested_goes_on(stopped):
    owner, remote = stopped
    transfer = remote.get(0)
    assert not transfer.done() and not transfer.done(0.01) and "under way" in repr(transfer)
    owner.resume()
    assert transfer.done(math.inf) and not transfer.cancel()
    assert transfer.wait(0) == transfer.wait(-1) == 7


@pytest.mark.parametrize("is_posted_with_it", [False, True])
def test_a_deadline_ends_a_transfer(stopped, is_posted_with_it):
    owner, remote = stopped
    mine = np.zeros(64, np.uint8)
    with pytest.raises(TimeoutError) as caught:
        remote.get(out=mine, timeout=0.01).wait() if is_posted_with_it else remote.get(out=mine).wait(0.01)
    assert (type(caught.value), caught.value.window) == (farwin.TimeoutError, "stopped")
    assert_untouched_after_resuming(owner, remote, mine)


def test_a_deadline_ends_no_later_transfer(stopped):
    owner, remote = stopped
    owner.resume()
    remote.load(0, timeout=0.5).done(None)
    owner.stop()
    later = remote.load(0)
    assert not later.done(0.8)
    owner.resume()
    assert later.wait() == 7


def test_a_cancelled_transfer_leaves_its_buffer_alone(stopped):
    owner, remote = stopped
    mine = np.zeros(64, np.uint8)
    transfer = remote.get(out=mine)
    assert transfer.cancel() and transfer.done()
    with pytest.raises(farwin.CancelledError):
        transfer.wait()
    assert_untouched_after_resuming(owner, remote, mine)


def test_a_cancelled_write_lands_before_a_later_notification_or_never(stopped):
    owner, remote = stopped
    assert remote.put(0, 9).cancel()
    owner.resume()
    remote.notify().wait()
    owner.run("array[0] = 1")
    assert remote[0] == 1


def test_a_timeout_is_a_number(share):
    _, remote = share(bytearray(1))
    with pytest.raises(farwin.ArgumentError, match="NaN"):
        remote.get(timeout=math.nan)
    with pytest.raises(TypeError):
        remote.get().wait("1")
    assert remote.get(0, timeout=1e300).wait(10**18) == 0


def enter(lock):
    with lock:
        pytest.fail("the lock was granted")


WAITS = {
    "transfer": lambda remote, window: remote.get().wait(),
    "slice": lambda remote, window: remote[:],
    "lock": lambda remote, window: enter(remote.lock()),
    "notification": lambda remote, window: window.next_notification(),
    "open": lambda remote, window: farwin.open("stopped", timeout=1000),
}


def interrupt(call):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer needs the GIL. If it should come early, the test proves less but still holds.
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call()
    timer.join()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_lets_other_threads_run_and_ctrl_c_ends_it(stopped, wait):
    owner, remote = stopped
    with farwin.publish("idle", b"") as window:
        interrupt(lambda: WAITS[wait](remote, window))
    owner.resume()
    with remote.lock():
        assert remote[0] == 7


def test_ctrl_c_ends_the_wait_for_a_coordinator_that_does_not_answer():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address, start = f"127.0.0.1:{silent.getsockname()[1]}", time.monotonic()
        interrupt(lambda: farwin.publish("unheard", b"", coordinator=address, token="secret"))
        assert time.monotonic() - start < 9, "it has timed out instead"


def test_closing_goes_on_after_ctrl_c(start_peer, transport):
    memory = bytearray(8)
    window = farwin.publish("closing", memory)
    guest = start_peer(f"remote = farwin.open({window.ticket!r})")
    guest.stop()
    interrupt(lambda: (window.close(), time.sleep(60)))
    guest.resume()
    window.close()
    with pytest.raises(farwin.StaleError):
        guest.run("remote[0] = 1")
    assert not any(memory)


def test_tasks_await_everything_that_a_thread_waits_for(transport, zeros):
    theirs = zeros((8, 1 << 15), np.int64)

    async def work(remote, row):
        await remote.put(row, row, notify=bytes([row]))
        assert (await remote.get(np.s_[row, 1:]) == row).all()
        async with remote.lock():
            await remote.put((row, 1), await remote.fetch_add((row, 2)) + 1)

    async def main(window):
        remote = await farwin.open_async(window.ticket)
        notified = asyncio.gather(*(window.next_notification_async() for _ in range(8)))
        await asyncio.gather(*(work(remote, row) for row in range(8)))
        return sorted(notification.data[0] for notification in await notified)

    with farwin.publish("awaited", theirs) as window:
        assert asyncio.run(main(window)) == list(range(8))
    assert theirs[:, :4].tolist() == [[row, row + 1, row + 1, row] for row in range(8)]


def test_several_tasks_and_loops_await_one_transfer(stopped):
    owner, remote = stopped
    transfer, results, waiting = remote.get(0), [], threading.Barrier(3, owner.resume)

    async def main():
        tasks = [asyncio.ensure_future(transfer) for _ in range(2)]
        await asyncio.sleep(0)
        waiting.wait()
        results.extend(await asyncio.gather(*tasks))

    threads = [threading.Thread(target=lambda: asyncio.run(main())) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [7] * 6


def test_cancelling_a_task_cancels_its_transfer(stopped):
    owner, remote = stopped
    mine = np.zeros(64, np.uint8)
    transfer = remote.get(out=mine)

    async def main():
        async with asyncio.timeout(0.01):
            await transfer

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    with pytest.raises(farwin.CancelledError):
        transfer.wait(0)
    assert_untouched_after_resuming(owner, remote, mine)


class SlowToEnd:
    """A native transfer whose link still has the buffer after it is cancelled."""

    is_cancelled = is_over = False

    def start_cancelling(self):
        self.is_cancelled = True

    def has_ended(self, timeout):
        return self.is_over

    def poll(self, port, key):
        return self.is_over


def test_a_task_outlasts_its_transfer_however_often_it_is_cancelled():
    async def main():
        slow = SlowToEnd()
        task = asyncio.ensure_future(farwin.Transfer(slow, lambda: None))
        await asyncio.sleep(0)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
            assert slow.is_cancelled and not task.done()
        slow.is_over = True
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())


def test_only_a_task_that_has_reached_its_transfer_cancels_it(stopped):
    _, remote = stopped
    transfer = remote.get()

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(transfer, 0)
        assert not transfer.done()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await transfer
        assert transfer.done()

    asyncio.run(main())


def in_block(lock, work):
    with lock:
        work()


def in_async_block(lock, work):
    async def main():
        async with lock:
            work()

    asyncio.run(main())


both_blocks = pytest.mark.parametrize("run", [in_block, in_async_block])


@both_blocks
@pytest.mark.parametrize("nbytes", [0, 8])
def test_a_lock_with_no_time_is_taken_only_if_it_is_free(share, run, nbytes):
    window, remote = share(bytes(nbytes))
    run(remote.lock(timeout=0), lambda: None)
    with window.lock(), pytest.raises(farwin.TimeoutError, match="not granted"):
        run(remote.lock(timeout=0), pytest.fail)
    run(remote.lock(timeout=0), lambda: None)


def test_readers_of_one_handle_that_try_the_lock_together_all_get_it(stopped):
    owner, remote = stopped

    async def read():
        async with remote.lock(shared=True, timeout=0):
            return True

    async def main():
        # Each has made its claim before the owner can answer one.
        asyncio.get_running_loop().call_later(0.05, owner.resume)
        return await asyncio.gather(*(read() for _ in range(20)))

    assert asyncio.run(main()) == [True] * 20


def test_a_try_fails_by_the_owners_answer_and_not_by_its_time(share):
    window, remote = share(bytearray(8))
    for holder in window, remote:
        with holder.lock(), pytest.raises(farwin.TimeoutError, match="another has it"):
            enter(remote.lock(shared=True, timeout=0))


@both_blocks
def test_trying_the_lock_of_a_stopped_owner_gives_up_and_keeps_the_link(stopped, run):
    owner, remote = stopped
    with pytest.raises(farwin.TimeoutError, match="not granted"):
        run(remote.lock(timeout=0), pytest.fail)
    owner.resume()
    with remote.lock():
        assert remote[0] == 7


@both_blocks
def test_a_release_may_take_longer_than_the_timeout(stopped, run):
    owner, remote = stopped
    owner.resume()
    timer = threading.Timer(0.5, owner.resume)
    run(remote.lock(timeout=0.2), lambda: (owner.stop(), timer.start()))
    timer.join()


def test_a_task_that_gives_up_keeps_no_lock_and_loses_no_notification(share):
    window, remote = share(bytearray(8))

    async def main():
        async with window.lock():
            with pytest.raises(farwin.TimeoutError):
                async with remote.lock(timeout=0.01):
                    pytest.fail("the lock was granted twice")
        with pytest.raises(farwin.TimeoutError):
            await window.next_notification_async(timeout=0.01)
        async with remote.lock():
            await remote.notify(b"late")
        return await window.next_notification_async()

    assert asyncio.run(main()).data == b"late"


def test_closing_a_window_ends_the_waits_for_its_notifications():
    async def main(window):
        task = asyncio.create_task(window.next_notification_async())
        thread = asyncio.create_task(asyncio.to_thread(window.next_notification))
        await asyncio.sleep(0)
        window.close()
        return await asyncio.gather(task, thread, return_exceptions=True)

    errors = asyncio.run(main(farwin.publish("closing", b"")))
    assert [type(error) for error in errors] == [farwin.ClosedError] * 2
