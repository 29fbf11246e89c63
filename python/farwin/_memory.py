"""This process's memory: any buffer or tensor, held where it is."""

import contextlib
import math
import operator
import sys
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from _farwin import native

from . import _dtypes
from ._errors import ArgumentError, ClosedError, OutOfMemoryError


class Held(NamedTuple):
    """Memory that can be neither freed nor resized while `region` is in use."""

    region: native.Region
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    exporter: Any
    """A vector of its bytes, or else the tensor that has them."""
    foreign_name: str | None = None
    """The name of a tensor's type, which NumPy may lack."""

    @property
    def dtype_name(self) -> str:
        return self.foreign_name or _dtypes.name_of(self.dtype)

    def as_bytes(self) -> NDArray[np.uint8] | None:
        """The memory in place, unless it is that of a tensor which NumPy cannot read."""
        if isinstance(self.exporter, np.ndarray):
            return self.exporter
        try:
            return np.from_dlpack(self.exporter).reshape(-1).view(np.uint8)
        except (BufferError, RuntimeError, TypeError, AttributeError):
            return None

    @property
    def address(self) -> int | None:
        """That of its first byte, if NumPy can tell."""
        data = self.as_bytes()
        return None if data is None else data.ctypes.data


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
    return Held(native.Region.of_buffer(data, _guards_of(array)), array.dtype, array.shape, data)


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
    guards: list[object] = []
    exporter = tensor
    if _is_torch(tensor):
        torch, tensor = sys.modules["torch"], tensor.detach()
        if tensor.is_neg():
            raise ArgumentError("the tensor is a negated view; use a copy from `.resolve_neg()`")
        if tensor.is_cpu and tensor.layout == torch.strided:
            # PyTorch would resize a storage that DLPack has, but not one that NumPy has seen.
            whole = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
            guards, size = [whole, *_pins_of(tensor)], tensor.element_size()
            exporter = whole[tensor.storage_offset() * size :][: tensor.numel() * size]
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # It is older than version 1 of DLPack.
        capsule = tensor.__dlpack__()
    region, (code, bits, lanes, shape) = native.Region.of_tensor(capsule, guards)
    name = _dtypes.name_of_dlpack(code, bits, lanes)
    return Held(region, _dtypes.named(name, bits * lanes // 8), tuple(shape), exporter, name)
