"""This process's memory: any buffer or tensor, held where it is."""

import contextlib
import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from _farwin import native

from . import _dtypes
from ._errors import ArgumentError, ClosedError, OutOfMemoryError

_DLPACK_CUDA = (2, 13)
_NO_STREAM, _LEGACY_STREAM = -1, 1


class Held(NamedTuple):
    """Memory that can be neither freed nor resized while `region` is in use."""

    region: native.Region
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    foreign_name: str | None = None
    """The name of a tensor's type, which NumPy may lack."""
    stream: Callable[[], int] = int
    """Gives a CUDA stream that is behind all that the caller has queued for the memory."""

    @property
    def dtype_name(self) -> str:
        return self.foreign_name or _dtypes.name_of(self.dtype)

    def read(self) -> bytes:
        """A copy of the bytes. That of a CUDA tensor waits for the current stream."""
        self.region.synchronise(self.stream())
        return self.region.read()


class _Pin:
    """While one lives, PyTorch refuses to move a storage to shared memory, which frees the old.

    No reference keeps that memory, and PyTorch has no flag against the move. But `share_memory_` and
    `multiprocessing` both call these methods of the storage's one Python object, so they are shadowed.
    """

    __slots__ = ("_storage",)
    _MOVES = ("_share_fd_cpu_", "_share_filename_cpu_")

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        vars(storage).setdefault("_farwin_pins", set()).add(id(self))
        self._shadow()

    def __del__(self) -> None:
        fields = vars(self._storage)
        fields["_farwin_pins"].discard(id(self))
        if not fields["_farwin_pins"]:
            for name in self._MOVES:
                fields.pop(name, None)
            # Another thread may have pinned it meanwhile, and a finaliser can take no lock.
            if fields["_farwin_pins"]:
                self._shadow()

    def _shadow(self) -> None:
        vars(self._storage).update(dict.fromkeys(self._MOVES, self._refuse))

    @staticmethod
    def _refuse(*_: object) -> NoReturn:
        raise BufferError(
            "farwin is using this tensor's memory, which a move to shared memory would free; "
            "call `share_memory_()` before publishing or registering it, or send a clone"
        )


class Local:
    """Memory from `register`: the local side of transfers."""

    __slots__ = ("_held",)

    def __init__(self, held: Held) -> None:
        self._held: Held | None = held

    @property
    def nbytes(self) -> int:
        """Its size."""
        return hold(self).region.nbytes

    def close(self) -> None:
        """Lets go of the memory, as soon as the transfers and prepared lists that use it have."""
        self._held = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<farwin.Local, {'closed' if self._held is None else f'{self.nbytes} bytes'}>"


def register(buffer: object) -> Local:
    """Makes a contiguous buffer or DLPack tensor the local side of transfers, with no copy.

    A transfer with a CUDA tensor starts after the work that the current stream has queued.

    It serves any number of windows. Until it is closed or collected, the memory can be neither freed
    nor resized.
    """
    return Local(hold(buffer))


def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = float) -> NDArray[Any]:
    """An array of zeros that guests on this host map directly once it is published whole."""
    extents = tuple(map(operator.index, shape)) if isinstance(shape, Iterable) else (operator.index(shape),)
    dtype = np.dtype(dtype)
    _dtypes.check_plain(dtype)
    if any(extent < 0 for extent in extents):
        raise ArgumentError(f"the shape {extents} has a negative dimension")
    nbytes = math.prod(extents) * dtype.itemsize
    if nbytes > sys.maxsize:
        raise OutOfMemoryError(f"an array of shape {extents} would have {nbytes} bytes")
    if nbytes == 0:
        return np.zeros(extents, dtype)
    return np.ndarray(extents, dtype, memoryview(native.Allocation(nbytes)))


def hold(memory: object) -> Held:
    if isinstance(memory, Local):
        if memory._held is None:
            raise ClosedError("the registered memory has been closed")
        return memory._held
    if isinstance(memory, np.ndarray):
        return _hold_array(np.asarray(memory))
    if hasattr(memory, "__dlpack__"):
        return _hold_tensor(memory)
    try:
        view = memoryview(memory)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"a {type(memory).__name__} has no memory to share; "
            "use a NumPy array, a tensor, or another buffer such as a bytearray"
        ) from None
    return _hold_array(np.asarray(view))


def _hold_array(array: NDArray[Any]) -> Held:
    _dtypes.check_plain(array.dtype)
    if not array.flags.c_contiguous:
        raise ArgumentError("the array is not C-contiguous; use a copy from `numpy.ascontiguousarray`")
    # A buffer cannot describe every dtype.
    data = array.reshape(-1).view(np.uint8)
    return Held(native.Region.of_buffer(data, _guards_of(array)), array.dtype, array.shape)


def _guards_of(lender: Any) -> list[object]:
    """Follows an array to the owner of its memory, and gives what keeps each on the way from freeing it."""
    guards: list[object] = []
    while lender is not None:
        if isinstance(lender, np.ndarray):
            # NumPy resizes no array that has a weak reference, even with `refcheck=False`.
            guards.append(weakref.ref(lender))
            lender = lender.base
        elif isinstance(lender, memoryview):
            guards.append(memoryview(lender))
            lender = lender.obj
        elif _is_torch(lender):
            return guards + _pins_of(lender)
        else:
            # An array over a `mmap` does not keep that from being closed.
            with contextlib.suppress(TypeError):
                guards.append(memoryview(lender))
            # NumPy's stride tricks put an object of their own between two arrays.
            lender = getattr(lender, "base", None) if hasattr(lender, "__array_interface__") else None
    return guards


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _pins_of(tensor: Any) -> list[object]:
    storage = tensor.untyped_storage()
    return [] if storage.is_shared() else [_Pin(storage)]


def _hold_tensor(tensor: Any) -> Held:
    if not _is_torch(tensor):
        if not _is_on_gpu(tensor):
            return _export(tensor, [])
        stream = functools.partial(_order_default_stream, tensor)
        return _export(tensor, [], stream=_LEGACY_STREAM)._replace(stream=stream)
    torch, tensor = sys.modules["torch"], tensor.detach()
    if tensor.is_neg():
        raise ArgumentError("the tensor is a negated view; use a copy from `.resolve_neg()`")
    if tensor.is_cuda:
        # This is what `torch.cuda.current_stream` asks, in a tenth of the time.
        stream = functools.partial(torch._C._cuda_getCurrentRawStream, tensor.get_device())
        with torch.cuda.device(tensor.device):
            return _export(tensor, [], stream=_NO_STREAM)._replace(stream=stream)
    if tensor.is_cpu and tensor.layout == torch.strided:
        # PyTorch would resize a storage that DLPack has, but not one that NumPy has seen.
        whole = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
        return _export(tensor, [whole, *_pins_of(tensor)])
    return _export(tensor, [])


def _export(tensor: Any, guards: list[object], **options: int) -> Held:
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:  # It is older than version 1 of DLPack.
        capsule = tensor.__dlpack__(**options)
    region, (code, bits, lanes, shape) = native.Region.of_tensor(capsule, guards)
    name = _dtypes.name_of_dlpack(code, bits, lanes)
    return Held(region, _dtypes.named(name, bits * lanes // 8), tuple(shape), name)


def on_host(value: Any) -> Any:
    """The value, or a copy of it if it is a CUDA tensor. That waits for the current stream."""
    if not _is_on_gpu(value):
        return value
    held = hold(value.contiguous() if _is_torch(value) else value)
    return np.frombuffer(held.read(), held.dtype).reshape(held.shape)


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


def _order_default_stream(tensor: Any) -> int:
    """Any library puts the stream that DLPack names behind its own work."""
    tensor.__dlpack__(stream=_LEGACY_STREAM)
    return _LEGACY_STREAM
