"""A prefill process hands a paged KV cache to decoders. One is killed in mid-transfer, and restarted.

python examples/python/kv_cache.py

Pipes stand for the scheduler that a real service has. They carry page numbers, and never the pages.
"""

import multiprocessing
import os
import signal
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

import farwin

LAYERS, PAGES, TOKENS, HEADS, WIDTH = 4, 96, 16, 2, 64
SHAPE = (LAYERS, 2, PAGES, TOKENS, HEADS, WIDTH)  # 2 is keys and values
PAGE_BYTES = TOKENS * HEADS * WIDTH * 2
DECODERS, ROUNDS, FATAL_REQUEST = 3, 6, 7
PATIENCE = 60


def attention_state(request: int, pages: int) -> NDArray[np.float16]:
    """Stands for the model: a decoder can work out what it should have got."""
    return (
        np.random.default_rng(request).random((LAYERS, 2, pages, *SHAPE[3:]), np.float32).astype(np.float16)
    )


def offsets(pages: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each page is one block of keys and one of values, in every layer."""
    blocks: NDArray[np.int64] = np.add.outer(np.arange(LAYERS * 2) * PAGES, pages).ravel()
    return blocks * PAGE_BYTES


def decode(ticket: str, scheduler: Connection, is_doomed: bool) -> None:
    cache = np.zeros(SHAPE, np.float16)
    prefill, local = farwin.open(ticket), farwin.register(cache)
    for request, their_pages in iter(scheduler.recv, None):
        my_pages = np.random.default_rng().permutation(PAGES)[: len(their_pages)]
        transfer = prefill.get_blocks(local, offsets(my_pages), offsets(their_pages), PAGE_BYTES)
        if is_doomed and request == FATAL_REQUEST:
            os.kill(os.getpid(), signal.SIGKILL)
        transfer.wait(PATIENCE)
        if not np.array_equal(cache[:, :, my_pages], attention_state(request, len(my_pages))):
            raise SystemExit(f"request {request} has arrived with wrong bytes")
        prefill.notify(request.to_bytes(4)).wait(PATIENCE)


class Decoder:
    def __init__(self, ticket: str, is_doomed: bool) -> None:
        context = multiprocessing.get_context("spawn")
        theirs, self.pipe = context.Pipe(duplex=False)
        self.process = context.Process(target=decode, args=(ticket, theirs, is_doomed), daemon=True)
        self.process.start()

    def join(self, status: int) -> None:
        self.process.join(PATIENCE)
        if self.process.exitcode != status:
            raise SystemExit(f"a decoder's status is {self.process.exitcode}, not {status}")


def main() -> None:
    cache, chance, moved = farwin.empty(SHAPE, np.float16), np.random.default_rng(0), 0
    with farwin.publish("kv", cache, read_only=True) as window:
        decoders = [Decoder(window.ticket, is_doomed=True) for _ in range(DECODERS)]
        for first in range(0, ROUNDS * DECODERS, DECODERS):
            # The pages of the round before are free, since every decoder has said that it has them.
            shares = np.split(chance.permutation(PAGES), DECODERS)
            unsent = {first + at: share[: chance.integers(1, len(share))] for at, share in enumerate(shares)}
            for request, pages in unsent.items():
                cache[:, :, pages] = attention_state(request, len(pages))
                decoders[request % DECODERS].pipe.send((request, pages))

            if FATAL_REQUEST in unsent:
                which = FATAL_REQUEST % DECODERS
                decoders[which].join(-signal.SIGKILL)
                print(f"decoder {which} was killed during request {FATAL_REQUEST}, and starts again")
                decoders[which] = Decoder(window.ticket, is_doomed=False)
                decoders[which].pipe.send((FATAL_REQUEST, unsent[FATAL_REQUEST]))

            while unsent:
                moved += len(unsent.pop(int.from_bytes(window.next_notification(PATIENCE).data)))

        for decoder in decoders:
            decoder.pipe.send(None)
            decoder.join(0)
    print(f"{ROUNDS * DECODERS} requests with {moved} pages have arrived, and every byte was right")


if __name__ == "__main__":
    main()
