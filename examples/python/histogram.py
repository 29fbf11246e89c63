"""Every rank rolls two dice, and adds its counts to a NumPy array in rank 0's window.

pip install --no-binary mpi4py mpi4py numpy
farwin run -n 4 python examples/python/histogram.py
"""

from collections import Counter

import numpy as np
from mpi4py import MPI

ROLLS = 100_000
FACES = 6


def main() -> None:
    world = MPI.COMM_WORLD
    shares = [len(part) for part in np.array_split(np.arange(ROLLS), world.size)]
    rolls: int = world.scatter(shares if world.rank == 0 else None)
    dice = np.random.default_rng(world.rank).integers(1, FACES + 1, (rolls, 2))
    sums = dice.sum(axis=1)

    totals = np.zeros(2 * FACES + 1, dtype=np.int64)
    window = MPI.Win.Create(totals, totals.itemsize, comm=world)
    window.Fence()
    window.Accumulate(np.bincount(sums, minlength=totals.size), 0, op=MPI.SUM)
    window.Fence()
    window.Free()

    # The same again as pickled objects, to check the window.
    counted: Counter[int] = world.allreduce(Counter(sums.tolist()))
    if world.rank == 0:
        if totals.tolist() != [counted[value] for value in range(totals.size)]:
            raise SystemExit(f"the window has {totals}, but the ranks counted {counted}")
        print(MPI.Get_library_version().strip("\0"))
        for value in range(2, totals.size):
            print(f"{value:2} {'#' * (totals[value] * 300 // ROLLS)}")
        print(f"{totals.sum()} rolls")


if __name__ == "__main__":
    main()
