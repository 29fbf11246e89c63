"""Lists of blocks."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _farwin import native

from ._errors import DtypeError
from ._transfer import Transfer, nothing

Integers: TypeAlias = NDArray[np.int64]
Blocks: TypeAlias = tuple[Integers, Integers, int | Integers]

_INT64 = np.dtype(np.int64)


def integers(values: ArrayLike, what: str) -> Integers:
    """An array that is already what the compiled module reads is not copied."""
    if type(values) is np.ndarray and values.dtype is _INT64 and values.ndim == 1 and values.flags.carray:
        return values
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:
        raise DtypeError(f"{what} must be integers of up to 64 bits, not {array.dtype}")
    return np.require(array.reshape(-1), _INT64, ["C", "A"])


def blocks(local_offsets: ArrayLike, remote_offsets: ArrayLike, size: ArrayLike) -> Blocks:
    local, remote = integers(local_offsets, "local_offsets"), integers(remote_offsets, "remote_offsets")
    if type(size) is int and size.bit_length() < 64:
        return local, remote, size
    sizes = integers(size, "size")
    return local, remote, sizes if np.ndim(size) else int(sizes[0])


class Prepared:
    """Blocks from `Remote.prepare`, which were checked once and can be moved many times.

    With no `indices`, a transfer has all of them. With `remote_indices` too, it pairs the local side of
    block `indices[i]` with the remote side of block `remote_indices[i]`, which must be of its size.
    """

    __slots__ = ("_native",)

    def __init__(self, prepared: native.Prepared) -> None:
        self._native = prepared

    def put(
        self,
        indices: ArrayLike | None = None,
        remote_indices: ArrayLike | None = None,
        *,
        notify: bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer[None]:
        """As `Remote.put_blocks`."""
        which = self._select(indices, remote_indices)
        return Transfer(self._native.post(True, which, notify, timeout), nothing)

    def get(
        self,
        indices: ArrayLike | None = None,
        remote_indices: ArrayLike | None = None,
        *,
        notify: bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer[None]:
        """As `Remote.get_blocks`."""
        which = self._select(indices, remote_indices)
        return Transfer(self._native.post(False, which, notify, timeout), nothing)

    def _select(
        self, local: ArrayLike | None, remote: ArrayLike | None
    ) -> tuple[Integers, Integers | None] | None:
        if remote is None:
            return None if local is None else (integers(local, "indices"), None)
        local = np.arange(len(self)) if local is None else local
        return integers(local, "indices"), integers(remote, "remote_indices")

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<farwin.Prepared, {len(self)} blocks>"
