"""A trainer's `state_dict` goes to several workers, and none of them uses half an update.

pip install torch
python examples/python/weights.py

The trainer publishes its tensors where they are, and never waits for a worker. Its version counter is
odd while it changes them. A worker keeps a copy only if the version was even, and the same, before and
after it read.
"""

import multiprocessing
import time
import zlib
from typing import TypeAlias

import numpy as np
import torch

import farwin

WORKERS, STEPS, WIDTH = 3, 20, 512
LAST_VERSION = 2 * STEPS
VERSION, CHECKSUM = 0, 1
PATIENCE = 100

State: TypeAlias = dict[str, torch.Tensor]


def make_model() -> torch.nn.Module:
    torch.set_num_threads(1)
    layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.BatchNorm1d(WIDTH), torch.nn.Linear(WIDTH, WIDTH)
    return torch.nn.Sequential(*layers).to(torch.bfloat16)


def checksum(state: State) -> int:
    """It is only how this example checks itself."""
    return zlib.crc32(b"".join(it.reshape(-1).view(torch.uint8).numpy().tobytes() for it in state.values()))


def serve(number: int, header_ticket: str, tickets: dict[str, str]) -> None:
    model = make_model()
    staged = {name: torch.empty_like(tensor) for name, tensor in model.state_dict().items()}
    header, remotes = farwin.open(header_ticket), {name: farwin.open(it) for name, it in tickets.items()}
    header.notify().wait()
    version, kept, discarded = -1, 0, 0
    while version < LAST_VERSION:
        before = header.load(VERSION).wait()
        if before % 2 or before == version:
            time.sleep(0.001)  # A real worker would answer requests here.
            continue
        for transfer in [remotes[name].get(out=tensor) for name, tensor in staged.items()]:
            transfer.wait()
        expected = header[CHECKSUM]
        if header.load(VERSION).wait() != before:
            discarded += 1
            continue
        model.load_state_dict(staged)
        if checksum(model.state_dict()) != expected:
            raise SystemExit(f"worker {number} has a mixture in place of version {before}")
        version, kept = before, kept + 1
    print(f"worker {number} ended at version {version}: it kept {kept} copies and discarded {discarded}")


def main() -> None:
    model = make_model()
    state, optimiser = model.state_dict(), torch.optim.SGD(model.parameters(), lr=0.1)
    windows = {name: farwin.publish(name, tensor, read_only=True) for name, tensor in state.items()}
    header = farwin.publish("header", np.array([0, checksum(state)], np.int64))

    tickets, context = {name: it.ticket for name, it in windows.items()}, multiprocessing.get_context("spawn")
    workers = [
        context.Process(target=serve, args=(it, header.ticket, tickets), daemon=True) for it in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    for _ in workers:
        header.next_notification(PATIENCE)

    own = header.open()
    for _ in range(STEPS):
        batch = torch.randn(32, WIDTH, dtype=torch.bfloat16)
        # The forward pass changes the state too: it has the normalisation's running means.
        own.fetch_add(VERSION).wait()
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch).backward()
        optimiser.step()
        own.store(CHECKSUM, checksum(state)).wait()
        own.fetch_add(VERSION).wait()
        time.sleep(0.005)  # A real trainer would load its next batch here.

    for worker in workers:
        worker.join(PATIENCE)
        if worker.exitcode != 0:
            raise SystemExit("a worker has failed")


if __name__ == "__main__":
    main()
