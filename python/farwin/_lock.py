"""A window's lock, as a context manager."""

import contextlib
from types import TracebackType

from _farwin import native

from . import _aio
from ._errors import ArgumentError, Error, TimeoutError


class Lock:
    """A window's lock, for `with` or `async with`. It comes from `Remote.lock` or `Window.lock`.

    Leaving the block releases it, after every transfer that its handle has posted.
    """

    def __init__(self, remote: native.Remote, shared: bool, mend: bool, timeout: float | None) -> None:
        if shared and mend:
            raise ArgumentError("mending takes the exclusive lock", window=remote.name)
        self._remote, self._shared, self._mend, self._timeout = remote, shared, mend, timeout
        # Threads may share this object, and a shared lock then has several holders.
        self._held: list[native.Claim] = []

    def __enter__(self) -> None:
        claim = self._claim()
        try:
            if not claim.wait(self._timeout):
                claim.wait(claim.give_up_if_taken(self._timeout))
                self._check_granted(claim)
            self._held.append(claim)
        except BaseException:
            claim.release()
            raise

    async def __aenter__(self) -> None:
        claim = self._claim()
        try:
            if not await _aio.ready_within(claim, self._timeout):
                await _aio.ready_within(claim, claim.give_up_if_taken(self._timeout))
                self._check_granted(claim)
            self._held.append(claim)
        except BaseException:
            claim.release()
            raise

    def __exit__(
        self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if release := self._held.pop().release():
            with _yielding_to(value):
                release.wait(None)

    async def __aexit__(
        self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if release := self._held.pop().release():
            with _yielding_to(value):
                await _aio.ready(release)
                release.wait(0)

    def _claim(self) -> native.Claim:
        return self._remote.lock_to_mend() if self._mend else self._remote.lock(self._shared)

    def _check_granted(self, claim: native.Claim) -> None:
        if not claim.wait(0):
            name = self._remote.name
            raise TimeoutError(f"the lock of {name!r} was not granted within {self._timeout} s", window=name)


def _yielding_to(earlier: BaseException | None) -> contextlib.AbstractContextManager[None]:
    """The block's own exception says more than a failure to unlock after it."""
    return contextlib.nullcontext() if earlier is None else contextlib.suppress(Error)
