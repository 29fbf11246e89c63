"""The owner's side of a window."""

from typing import NamedTuple, Self

from _farwin import native

from . import _aio
from ._errors import TimeoutError
from ._lock import Lock
from ._memory import hold
from ._remote import Place, Remote


class Notification(NamedTuple):
    """What a guest has sent with a transfer, whose data has moved."""

    guest: int
    """The guest's number, as `farwin inspect` shows it."""
    data: bytes


class Window:
    """Memory from `publish`. Guests can open it until this is closed or collected, so keep it."""

    __slots__ = ("__weakref__", "_as_guest", "_native", "_place")

    def __init__(self, published: native.Published, address: int | None) -> None:
        self._native = published
        self._place = Place(published, address)
        self._as_guest: native.Remote | None = None

    @property
    def name(self) -> str:
        """The name that it is published under."""
        return self._native.name

    @property
    def ticket(self) -> str:
        """Where the window is, and the right to open it. Treat it as a password."""
        return self._native.ticket

    @property
    def generation(self) -> int:
        """Tells this publication from every other of the same name."""
        return self._native.generation

    @property
    def nbytes(self) -> int:
        """Its size."""
        return self._native.nbytes

    @property
    def read_only(self) -> bool:
        """Whether guests are forbidden to change it."""
        return not self._native.writable

    def next_notification(self, timeout: float | None = None) -> Notification:
        """Takes the oldest notification. If none comes in `timeout` seconds, it raises `TimeoutError`."""
        return self._in_time(self._native.next_notification(timeout), timeout)

    async def next_notification_async(self, timeout: float | None = None) -> Notification:
        """As `next_notification`, under asyncio. Cancelling it loses no notification."""
        return self._in_time(await _aio.ready_within(self._native, timeout), timeout)

    def open(self) -> Remote:
        """The owner as a guest of its own window, which is how it joins in the guests' atomics."""
        return Remote(self._native.open())

    def lock(self, *, shared: bool = False, mend: bool = False, timeout: float | None = None) -> Lock:
        """The lock that guests take with `Remote.lock`."""
        self._as_guest = self._as_guest or self._native.open()
        return Lock(self._as_guest, shared, mend, timeout)

    def close(self) -> None:
        """Withdraws the name and cuts off the guests. When it returns, none touches the memory.

        The exception is a stopped guest that has mapped an array from `empty`. Once it runs again, it
        may finish the up to 1 MiB that each of its threads was copying.
        """
        self._as_guest = None
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<farwin.Window {self.name!r}, {self.nbytes} bytes>"

    def _in_time(self, notified: tuple[int, bytes] | None, timeout: float | None) -> Notification:
        if notified is None:
            raise TimeoutError(f"no guest of {self.name!r} has notified in {timeout} s", window=self.name)
        return Notification(*notified)


def publish(
    name: str,
    buffer: object,
    *,
    read_only: bool = False,
    listen: str | None = None,
    coordinator: str | None = None,
    token: str | None = None,
) -> Window:
    """Lets other processes open a contiguous buffer or DLPack tensor, with no copy.

    A buffer that cannot be written is always published `read_only`. Only this host can reach the window
    unless `listen` or `FARWIN_LISTEN` gives an address, such as `0.0.0.0`. With `coordinator` or
    `FARWIN_COORDINATOR` and its `token`, the name is published there instead.
    """
    held = hold(buffer)
    elements = held.dtype_name, held.dtype.itemsize, held.shape
    read_only = read_only or not held.region.writable
    published = native.Published(name, held.region, elements, read_only, coordinator, token, listen)
    return Window(published, held.address)
