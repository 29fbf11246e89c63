#!/usr/bin/env python3
"""Times sweep_bench.c: sizes and collectives beside MPICH and Open MPI, or two threads beside one.

Each figure is the best of the rounds, in nanoseconds, and the ratio is farwin's over that of the
fastest peer. Run it after `cargo build --release`, with nothing else running.
"""

import argparse
import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import ASYNC, BOUND, LANES, Lane, print_table
from libraries import ISOLATED, Setup, build, figures


def setups(lane: Lane, part: str, ranks: int) -> dict[str, Setup]:
    if part == "threads":
        flags = f"--transport {lane.transport} --bind none"
        return {
            "farwin": Setup("farwin", "", flags),
            "no workers": Setup("farwin", "FARWIN_WORKERS=0", flags),
        }
    peers = {name: setup for name, setup in lane.peers.items() if ASYNC not in setup.environment}
    if ranks > len(os.sched_getaffinity(0)):
        for name, setup in peers.items():
            crowded = " --oversubscribe" if setup.library == "openmpi" else ""
            peers[name] = dataclasses.replace(setup, flags=setup.flags.replace(BOUND, "") + crowded)
    return {"farwin": Setup("farwin", "", f"--transport {lane.transport}"), **peers}


def sweep(lane: Lane, part: str, ranks: int, rounds: int, program: Path) -> None:
    best: dict[str, dict[str, float]] = {}
    for _ in range(rounds):
        for name, setup in setups(lane, part, ranks).items():
            column = best.setdefault(name, {})
            for case, figure in figures([*setup.command(program, ranks), lane.flavor, part], 30).items():
                column[case] = min(figure, column.get(case, figure))
    ours, *peers = best.values()
    fastest = {case: min((it[case] for it in peers if case in it), default=None) for case in ours}
    ratios = {case: ours[case] / theirs if theirs else None for case, theirs in fastest.items()}
    print_table(best, ratios)
    if part == "threads":
        for name, column in best.items():
            alone = [case for case in column if case.startswith("threads_1")]
            gains = [f"{column[it] / column[it.replace('_1', '_2', 1)]:.2f}" for it in alone]
            print(f"{name}: two threads have {' and '.join(gains)} times the rate of one")
    elif known := [ratio for ratio in ratios.values() if ratio]:
        print(f"geometric mean {statistics.geometric_mean(known):.2f}, highest {max(known):.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lane", choices=[name for name in LANES if name != "rdma"])
    parser.add_argument("part", choices=["sizes", "collectives", "threads"])
    parser.add_argument("--ranks", type=int, default=2, help="for collectives")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.program:
        ranks = options.ranks if options.part == "collectives" else 2
        sweep(LANES[options.lane], options.part, ranks, options.rounds, options.program)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        build("sweep_bench.c", Path(folder, "bench"))
        again = [sys.executable, __file__, *sys.argv[1:], "--program", f"{folder}/bench"]
        return subprocess.call([*ISOLATED, *again])


if __name__ == "__main__":
    sys.exit(main())
