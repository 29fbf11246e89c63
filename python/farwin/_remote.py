"""The guest's side of a window."""

import math
import operator
import weakref
from collections.abc import Iterable
from typing import Any, Literal, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from _farwin import native

from . import _aio, _dtypes
from ._batch import Prepared, blocks
from ._errors import ArgumentError, DtypeError, RangeError
from ._index import Index, Selection, select
from ._lock import Lock
from ._memory import Held, Local, hold
from ._transfer import Transfer, nothing

Op: TypeAlias = Literal[
    "sum",
    "product",
    "min",
    "max",
    "bit_and",
    "bit_or",
    "bit_xor",
    "logical_and",
    "logical_or",
    "logical_xor",
    "replace",
    "no_op",
]


class Place:
    """Where in this process a window is, for as long as its owner keeps this."""

    __slots__ = ("__weakref__", "address")

    def __init__(self, published: native.Published, address: int | None) -> None:
        self.address = address
        _PLACES[published.name, published.generation] = self


_PLACES: weakref.WeakValueDictionary[tuple[str, int], Place] = weakref.WeakValueDictionary()


class Remote:
    """A window of another process, from `open`. Any number of threads and tasks may use it at once.

    Indexing reads and writes it as an array of the published dtype and shape, and waits. Every other
    access gives a `Transfer` at once. Its `timeout` is a deadline in seconds, at which it is cancelled.
    Its `notify` is up to 1,024 bytes, which the owner gets after the data has moved.
    """

    __slots__ = ("_address", "_dtype", "_dtype_name", "_native", "_shape")

    def __init__(self, opened: native.Remote) -> None:
        name, item_size, shape = opened.format or ("uint8", 1, [opened.nbytes])
        self._native, self._shape = opened, tuple(shape)
        self._dtype, self._dtype_name = _dtypes.named(name, item_size), name
        place = _PLACES.get((opened.name, opened.generation))
        self._address = None if place is None else place.address

    @property
    def name(self) -> str:
        """The name that it is published under."""
        return self._native.name

    @property
    def generation(self) -> int:
        """Tells this publication from every other of the same name."""
        return self._native.generation

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements. One that NumPy lacks, as `bfloat16`, is raw bytes, as `V2`."""
        return self._dtype

    @property
    def dtype_name(self) -> str:
        """The name of that type, even if NumPy lacks it."""
        return self._dtype_name

    @property
    def shape(self) -> tuple[int, ...]:
        """Its dimensions."""
        return self._shape

    @property
    def nbytes(self) -> int:
        """The size of the whole window."""
        return self._native.nbytes

    @property
    def read_only(self) -> bool:
        """Whether its owner has forbidden changes."""
        return not self._native.writable

    @property
    def stale(self) -> bool:
        """Whether it is known to have been closed by its owner, or to have gone with it."""
        return self._native.stale

    @property
    def transport(self) -> str:
        """`shm`, `rdma` or `tcp`."""
        return self._native.transport

    @property
    def reach(self) -> str:
        """How data moves: `mapped`, `cross-memory`, or by the transport's `link`."""
        return self._native.reach

    def view(self, dtype: DTypeLike, shape: SupportsIndex | Iterable[SupportsIndex] | None = None) -> Self:
        """The same handle, with the window's first bytes as other elements: by default, all that fit."""
        dtype = np.dtype(dtype)
        _dtypes.check_plain(dtype)
        if dtype.itemsize == 0 or dtype.shape:
            raise DtypeError(f"{dtype} is not the type of one element", window=self.name)
        shape = self.nbytes // dtype.itemsize if shape is None else shape
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if any(extent < 0 for extent in extents) or math.prod(extents) * dtype.itemsize > self.nbytes:
            problem = f"{dtype} of shape {extents} does not fit the {self.nbytes} bytes of {self.name!r}"
            raise RangeError(problem, window=self.name)
        view = type(self)(self._native)
        view._dtype, view._dtype_name, view._shape = dtype, _dtypes.name_of(dtype), extents
        return view

    def put_blocks(
        self,
        local: object,
        local_offsets: ArrayLike,
        remote_offsets: ArrayLike,
        size: ArrayLike,
        *,
        notify: bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer[None]:
        """Copies blocks of `local`, which is registered memory or any buffer, into the window.

        Offsets are in bytes. `size` is the bytes of every block, or an array with those of each. Every
        block is checked before any moves. The arrays may be changed as soon as this returns.
        """
        lists = local_offsets, remote_offsets, size
        return Transfer(self._native.post(True, hold(local).region, lists, notify, timeout), nothing)

    def get_blocks(
        self,
        local: object,
        local_offsets: ArrayLike,
        remote_offsets: ArrayLike,
        size: ArrayLike,
        *,
        notify: bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer[None]:
        """As `put_blocks`, from the window into `local`."""
        lists = local_offsets, remote_offsets, size
        return Transfer(self._native.post(False, hold(local).region, lists, notify, timeout), nothing)

    def prepare(
        self, local: object, local_offsets: ArrayLike, remote_offsets: ArrayLike, size: ArrayLike
    ) -> Prepared:
        """Checks blocks once, for many transfers. The arguments are those of `put_blocks`."""
        return Prepared(self._native.prepare(hold(local).region, blocks(local_offsets, remote_offsets, size)))

    def notify(self, data: bytes = b"", *, timeout: float | None = None) -> Transfer[None]:
        """Sends the owner a notification by itself."""
        # A put, even of nothing, needs a window that is writable.
        return self.get_blocks(bytearray(), [], [], 0, notify=data, timeout=timeout)

    def get(
        self,
        index: Index = ...,
        *,
        out: object = None,
        notify: bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer[Any]:
        """Starts `remote[index]`. The result is a new array, or `out`, of that dtype and shape."""
        selection = self._select(index)
        into = np.empty(selection.shape, self._dtype) if out is None else out
        held = hold(into)
        if not self._has_dtype_of(held):
            problem = f"{self.name!r} has elements of {self._dtype_name}, and `out` of {held.dtype_name}"
            raise DtypeError(problem, window=self.name)
        if held.shape != selection.shape:
            problem = f"the index has shape {selection.shape}, and `out` has {held.shape}"
            raise ArgumentError(problem, window=self.name)
        if out is not None and self._overlap(held, selection) is not None:
            raise ArgumentError("`out` overlaps the elements that it is to get", window=self.name)
        started = self._native.post(False, held.region, selection.blocks(), notify, timeout)
        return Transfer(started, lambda: _unwrap(into) if out is None else out)

    def put(
        self, index: Index, value: object, *, notify: bytes | None = None, timeout: float | None = None
    ) -> Transfer[None]:
        """Starts `remote[index] = value`.

        An array or tensor of the right dtype and shape is not copied first, so leave it unchanged until
        the transfer has ended. Anything else is converted and broadcast, as NumPy would.
        """
        selection = self._select(index)
        held = self._source(value, selection.shape)
        if (overlapping := self._overlap(held, selection)) is not None:
            held = hold(overlapping.copy())
        return Transfer(self._native.post(True, held.region, selection.blocks(), notify, timeout), nothing)

    def __getitem__(self, index: Index) -> Any:
        return self.get(index)._finish()

    def __setitem__(self, index: Index, value: object) -> None:
        self.put(index, value)._finish()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("a window of another process can only be copied", window=self.name)
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError(f"{self.name!r} has no dimensions")
        return self._shape[0]

    def __bool__(self) -> bool:
        """A handle is true, whatever its length."""
        return True

    def accumulate(
        self, index: Index, value: ArrayLike, op: Op = "sum", *, timeout: float | None = None
    ) -> Transfer[None]:
        """Combines `value` with the contiguous elements at `index`. Each is changed atomically."""
        at, shape = self._locate(index)
        return Transfer(self._native.accumulate(at, self._operand(value, shape), op, False, timeout), nothing)

    def fetch_op(
        self, index: Index, value: ArrayLike, op: Op, *, timeout: float | None = None
    ) -> Transfer[Any]:
        """As `accumulate`. The result is what was there before."""
        at, shape = self._locate(index)
        started = self._native.accumulate(at, self._operand(value, shape), op, True, timeout)
        return self._fetching(started, shape)

    def fetch_add(self, index: Index, value: ArrayLike = 1, *, timeout: float | None = None) -> Transfer[Any]:
        """Adds atomically. The result is what was there before."""
        return self.fetch_op(index, value, "sum", timeout=timeout)

    def load(self, index: Index, *, timeout: float | None = None) -> Transfer[Any]:
        """Reads each element atomically."""
        return self.fetch_op(index, False, "no_op", timeout=timeout)

    def store(self, index: Index, value: ArrayLike, *, timeout: float | None = None) -> Transfer[None]:
        """Writes each element atomically."""
        return self.accumulate(index, value, "replace", timeout=timeout)

    def compare_and_swap(
        self, index: Index, expected: ArrayLike, new: ArrayLike, *, timeout: float | None = None
    ) -> Transfer[Any]:
        """Stores `new` in one integer if that equals `expected`. The result is what was there before."""
        at, shape = self._locate(index)
        if math.prod(shape) != 1:
            raise ArgumentError(f"the index must pick one element, not {shape}", window=self.name)
        operands = self._operand(expected, shape), self._operand(new, shape)
        return self._fetching(self._native.compare_and_swap(at, *operands, timeout), shape)

    def lock(self, *, shared: bool = False, mend: bool = False, timeout: float | None = None) -> Lock:
        """The window's lock, for `with` or `async with`. It excludes only those who take it too.

        If a process has died with the exclusive lock, taking it raises `PeerError` until someone has
        had it with `mend`. It is not re-entrant.

        `timeout` bounds the wait to take it, and not its release. The owner always has up to a second
        to answer, so 0 takes the lock only if it is free.
        """
        return Lock(self._native, shared, mend, timeout)

    def close(self) -> None:
        """Lets go of the window. Transfers, prepared lists and a lock that is held go on."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._native.closed else "stale" if self.stale else f"by {self.transport}"
        return f"<farwin.Remote {self.name!r}, {self._dtype_name} {self._shape}, {state}>"

    def _select(self, index: Index) -> Selection:
        try:
            return select(index, self._shape, self._dtype.itemsize)
        except RangeError as error:
            error.window = self.name
            raise

    def _overlap(self, held: Held, selection: Selection) -> NDArray[np.uint8] | None:
        """The bytes of `held`, if the window is this process's own and some of them are selected."""
        if self._address is None or (data := held.as_bytes()) is None:
            return None
        starts = selection.offsets + (self._address - data.ctypes.data)
        return data if ((starts < data.size) & (starts + selection.size > 0)).any() else None

    def _has_dtype_of(self, held: Held) -> bool:
        """Types that NumPy lacks all look alike to it, and only a tensor has their names."""
        if held.foreign_name is None or self._dtype_name == _dtypes.name_of(self._dtype):
            return held.dtype == self._dtype
        return held.foreign_name == self._dtype_name

    def _source(self, value: Any, shape: tuple[int, ...]) -> Held:
        is_tensor = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        if is_tensor and hasattr(value, "contiguous"):
            value = value.contiguous()
        if is_tensor or isinstance(value, Local):
            held = hold(value)
            if self._has_dtype_of(held) and _trimmed(held.shape) == _trimmed(shape):
                return held
            if isinstance(value, Local) or _dtypes.is_raw(held.dtype):
                problem = (
                    f"{held.dtype_name} of shape {held.shape} is not {self._dtype_name} of shape {shape}"
                )
                raise DtypeError(problem, window=self.name)
        elif isinstance(value, bytes) and self._dtype == np.uint8:
            value = memoryview(value)  # NumPy would read it as a numeral.
        if _dtypes.is_raw(self._dtype) and np.asarray(value).dtype != self._dtype:
            raise DtypeError(f"NumPy cannot convert values to {self._dtype_name}", window=self.name)
        return hold(self._convert(value, shape))

    def _convert(self, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        if isinstance(value, np.number):
            # Assigning a scalar checks its range where casting it does not.
            array = np.zeros((), self._dtype)
            array[()] = value
        else:
            array = np.asarray(value, self._dtype)
        if array.shape == shape:
            return np.asarray(array, order="C")
        try:
            return np.asarray(np.broadcast_to(array.reshape(_trimmed(array.shape)), shape), order="C")
        except ValueError:
            problem = f"a value of shape {array.shape} does not fit an index of shape {shape}"
            raise ArgumentError(problem, window=self.name) from None

    def _locate(self, index: Index) -> tuple[tuple[int, str], tuple[int, ...]]:
        if _dtypes.is_raw(self._dtype):
            raise DtypeError(f"{self._dtype_name} has no atomics", window=self.name)
        offsets, _, shape = self._select(index)
        if len(offsets) > 1:
            raise ArgumentError("an atomic operation takes one contiguous run of elements", window=self.name)
        return (int(offsets[0]) if len(offsets) else 0, self._dtype_name), shape

    def _operand(self, value: ArrayLike, shape: tuple[int, ...]) -> bytes:
        given = np.asarray(value)
        if self._dtype.kind in "iu" and (integers := _as_integers(value, given)) is not None:
            self._check_range(integers)
            given = integers
        # Adding 0.5 to an integer is a mistake, as it is in `array += 0.5`.
        elif not np.can_cast(given.dtype, self._dtype, "same_kind"):
            problem = f"{self.name!r} has elements of {self._dtype_name}, not {given.dtype}"
            raise DtypeError(problem, window=self.name)
        return self._convert(given, shape).tobytes()

    def _check_range(self, integers: NDArray[Any]) -> None:
        if integers.size == 0 or np.can_cast(integers.dtype, self._dtype):
            return
        limits = np.iinfo(self._dtype)
        for extreme in (integers.item(),) if integers.size == 1 else (integers.min(), integers.max()):
            if not limits.min <= int(extreme) <= limits.max:
                problem = (
                    f"the operand {extreme} does not fit {self.name!r}, whose elements are "
                    f"{self._dtype_name}, from {limits.min} to {limits.max}"
                )
                raise ArgumentError(problem, window=self.name)

    def _fetching(self, started: native.Transfer, shape: tuple[int, ...]) -> Transfer[Any]:
        dtype = self._dtype
        return Transfer(
            started, lambda: _unwrap(np.frombuffer(started.fetched(), dtype).reshape(shape).copy())
        )


def _as_integers(value: ArrayLike, array: NDArray[Any]) -> NDArray[Any] | None:
    """`array` is NumPy's reading of `value`, with floats or objects if no one type has all its integers."""
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind not in "fO":
        return None
    try:
        exact = [operator.index(item) for item in np.asarray(value, object).flat]
    except TypeError:
        return None
    return np.array(exact, object).reshape(array.shape)


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Leading axes of length 1 make no difference to an assignment."""
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _unwrap(array: Any) -> Any:
    """One element is a scalar, as in NumPy."""
    return array if array.ndim else array[()]


def open(
    ticket: str, *, coordinator: str | None = None, token: str | None = None, timeout: float | None = None
) -> Remote:
    """Opens a window by its ticket, or by its name.

    A name is looked up at `coordinator` or `FARWIN_COORDINATOR`, with `token` or `FARWIN_TOKEN`, and
    without one among this user's processes on this host. An owner that does not answer is given up on
    after `timeout` seconds, or about 10.
    """
    return Remote(native.Opening(ticket, coordinator, token, timeout).wait())


async def open_async(
    ticket: str, *, coordinator: str | None = None, token: str | None = None, timeout: float | None = None
) -> Remote:
    """As `open`, under asyncio."""
    return Remote(await _aio.ready(native.Opening(ticket, coordinator, token, timeout)))
