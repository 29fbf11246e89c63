"""Times transfers between the CUDA tensors of two processes on one GPU, beside PyTorch's own copy.

FARWIN_TRANSPORT=shm python bench/gpu.py

With `tcp`, the rate to compare with is that between two arrays of the host.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import torch

import farwin

TOTAL, BLOCKS, BLOCK, ROUNDS = 256 << 20, 4096, 16 << 10, 21


def own(guest: Connection) -> None:
    on_gpu, on_host = torch.ones(TOTAL, dtype=torch.uint8, device="cuda"), np.ones(TOTAL, np.uint8)
    windows = [
        farwin.publish("gpu", on_gpu),
        farwin.publish("read-only", on_gpu, read_only=True),
        farwin.publish("host", on_host),
    ]
    guest.send([window.ticket for window in windows])
    guest.recv()


def report(name: str, size: int, step: Callable[[], object]) -> None:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    print(f"  {name:52} {seconds * 1e6:10.1f} µs {size / seconds / 1e9:8.1f} GB/s")


def measure(gpu: farwin.Remote, read_only: farwin.Remote, host: farwin.Remote) -> None:
    tensor, other = torch.ones((2, TOTAL), dtype=torch.uint8, device="cuda")
    on_gpu, on_host = farwin.register(tensor), farwin.register(np.ones(TOTAL, np.uint8))
    chance, start = np.random.default_rng(0), np.zeros(1, np.int64)
    scattered = on_gpu, chance.permutation(BLOCKS) * BLOCK, chance.permutation(BLOCKS) * 2 * BLOCK, BLOCK
    prepared = gpu.prepare(*scattered)

    def copy() -> None:
        other.copy_(tensor)
        torch.cuda.synchronize()

    def whole(move: Callable[..., farwin.Transfer[None]], local: object, size: int) -> Callable[[], None]:
        return lambda: move(local, start, start, size).wait()

    print(gpu.transport)
    report("256 MiB within one process", TOTAL, copy)
    report("8 B, put from GPU to GPU", 8, whole(gpu.put_blocks, on_gpu, 8))
    report("256 MiB, put from GPU to GPU", TOTAL, whole(gpu.put_blocks, on_gpu, TOTAL))
    report("256 MiB, put from host to host", TOTAL, whole(host.put_blocks, on_host, TOTAL))
    report("256 MiB, put from host to GPU", TOTAL, whole(gpu.put_blocks, on_host, TOTAL))
    report("256 MiB, put from GPU to host", TOTAL, whole(host.put_blocks, on_gpu, TOTAL))
    report("256 MiB, get from GPU to GPU", TOTAL, whole(gpu.get_blocks, on_gpu, TOTAL))
    report("256 MiB, get from host to host", TOTAL, whole(host.get_blocks, on_host, TOTAL))
    report(
        "256 MiB, get from a read-only window on the GPU", TOTAL, whole(read_only.get_blocks, on_gpu, TOTAL)
    )
    report("4096 x 16 KiB, put from GPU to GPU", BLOCKS * BLOCK, lambda: gpu.put_blocks(*scattered).wait())
    report("4096 x 16 KiB, prepared", BLOCKS * BLOCK, lambda: prepared.put().wait())


def main() -> None:
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe()
    owner = context.Process(target=own, args=(theirs,), daemon=True)
    owner.start()
    theirs.close()
    measure(*map(farwin.open, ours.recv()))
    ours.send(None)
    owner.join()


if __name__ == "__main__":
    main()
