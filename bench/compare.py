#!/usr/bin/env python3
"""Times rma_bench.c or pattern_bench.c on farwin, MPICH and Open MPI in one run.

Each figure is the best of the rounds, in nanoseconds, and the ratio is farwin's over that of the
fastest peer. Run it after `cargo build --release`, with nothing else running.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from libraries import HERE, ISOLATED, Setup, build, figures

SMALL = ["put_8", "get_8", "acc_8", "fetch_add", "compare_swap", "put_burst"]
LARGE = ["put_strided", "put_1m", "get_1m", "acc_1m"]
MOVING = [*SMALL, *LARGE, "lock_epoch", "fence_epoch", "pscw_epoch"]
CASES = [*MOVING, "busy_target", "window_cycle", "alloc_mem", "get_attr"]
PATTERNS = [
    *("halo_fence", "halo_pscw", "halo_lock_all", "random_updates", "tile_update", "get_blocks", "rget_3k"),
    *("put_24k", "dynamic_get_8", "dynamic_put_512k", "ping_pong_8", "ping_pong_512k", "message_flight"),
    *("all_reduce_8", "all_reduce_512k", "all_to_all_48k"),
]
# In the mean, no single win counts for more than four times.
RATIO_FLOOR = 0.25

BOUND = "-bind-to core"
ASYNC = "MPIR_CVAR_ASYNC_PROGRESS=1"
NETWORK = "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD="
UCX_TCP, UCX_RXE = "UCX_TLS=tcp,self", "UCX_TLS=rc_v,ud_v,self UCX_NET_DEVICES=rxe0:1"
OMPI_UCX = "--mca pml ucx --mca osc ucx --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
OMPI_TCP = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo --mca osc rdma"


@dataclass(frozen=True)
class Lane:
    flavor: str
    transport: str
    # farwin's flush waits until the target has the data, and some peers' returns sooner. These
    # cases of a peer add up to the same work.
    put_8: tuple[str, ...]
    # Those with a progress thread are timed only against a target that computes.
    peers: dict[str, Setup]


ON_ONE_HOST = {"mpich": Setup("mpich", "", BOUND), "openmpi": Setup("openmpi")}
ON_TCP = {
    "mpich-ofi": Setup("mpich", f"{NETWORK}ofi FI_PROVIDER=tcp", BOUND),
    "mpich-ucx": Setup("mpich", f"{NETWORK}ucx {UCX_TCP}", BOUND),
    "mpich-async": Setup("mpich", f"{NETWORK}ucx {UCX_TCP} {ASYNC}"),
    "openmpi": Setup("openmpi", "", OMPI_TCP),
    "openmpi-ucx": Setup("openmpi", UCX_TCP, OMPI_UCX),
}
ON_RXE = {
    "mpich-ucx": Setup("mpich", f"{NETWORK}ucx {UCX_RXE}", BOUND),
    "openmpi-ucx": Setup("openmpi", UCX_RXE, OMPI_UCX),
}
LANES = {
    "shm-allocate": Lane("allocate", "shm", ("put_8",), ON_ONE_HOST),
    "shm-create": Lane("create", "shm", ("put_8",), ON_ONE_HOST | {"mpich-async": Setup("mpich", ASYNC)}),
    "tcp": Lane("create", "tcp", ("get_8",), ON_TCP),
    "rdma": Lane("create", "rdma", ("put_8", "get_8"), ON_RXE),
}


def measure(command: list[str], cases: list[str]) -> dict[str, float]:
    """A case that crashes or hangs is left out, and the run goes on with the next."""
    found: dict[str, float] = {}
    while cases:
        found |= figures([*command, *cases])
        cases = [case for case in cases if case not in found][1:]
    return found


def ratio(lane: Lane, case: str, best: dict[str, dict[str, float]]) -> float | None:
    parts = lane.put_8 if case == "put_8" else (case,)
    complete = (best[name] for name in lane.peers if best[name].keys() >= set(parts))
    theirs = [sum(peer[part] for part in parts) for peer in complete]
    return best["farwin"][case] / min(theirs) if theirs and case in best["farwin"] else None


def print_table(best: dict[str, dict[str, float]], ratios: dict[str, float | None]) -> None:
    print(f"{'':20}", *(f"{name:>12}" for name in best), f"{'ratio':>7}")
    for case, value in ratios.items():
        cells = (f"{column[case]:12.0f}" if case in column else f"{'-':>12}" for column in best.values())
        print(f"{case:20}", *cells, f"{value:7.2f}" if value else "")


def compare(lane: Lane, cases: list[str], rounds: int, program: Path) -> bool:
    """Says whether farwin got through every case."""
    setups = {"farwin": Setup("farwin", "", f"--transport {lane.transport}"), **lane.peers}
    best: dict[str, dict[str, float]] = {name: {} for name in setups}
    for _ in range(rounds):
        for name, setup in setups.items():
            timed = [case for case in cases if case == "busy_target" or ASYNC not in setup.environment]
            for case, figure in measure([*setup.command(program, 2), lane.flavor], timed).items():
                best[name][case] = min(figure, best[name].get(case, figure))

    ratios = {case: ratio(lane, case, best) for case in cases}
    print_table(best, ratios)
    if "put_8" in cases and lane.put_8 != ("put_8",):
        print(
            f"put_8 is set against a peer's {' + '.join(lane.put_8)}: its flush does not wait for the target"
        )
    moving = [
        max(value, RATIO_FLOOR) for case, value in ratios.items() if value and case in MOVING + PATTERNS
    ]
    if moving:
        print(f"geometric mean of the cases that move data: {statistics.geometric_mean(moving):.2f}")
    return best["farwin"].keys() == set(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lane", choices=LANES)
    parser.add_argument("--case", action="append", choices=CASES + PATTERNS, help="only this; repeatable")
    parser.add_argument(
        "--patterns", action="store_true", help="steps of applications, not single operations"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    suite, source = (PATTERNS, "pattern_bench.c") if options.patterns else (CASES, "rma_bench.c")
    if not set(options.case or []) <= set(suite):
        parser.error("the cases must all be patterns, with --patterns, or none of them")
    if options.program:
        lane, named = LANES[options.lane], options.case or suite
        cases = [case for case in suite if case in named or ("put_8" in named and case in lane.put_8)]
        return 0 if compare(lane, cases, options.rounds, options.program) else 1
    with tempfile.TemporaryDirectory() as folder:
        build(source, Path(folder, "bench"))
        stage = [str(HERE.parent / "rig/rxe")] if options.lane == "rdma" else ISOLATED
        again = [sys.executable, __file__, *sys.argv[1:], "--program", f"{folder}/bench"]
        return subprocess.call([*stage, *again], env={"RXE_TIMEOUT": "3000", **os.environ})


if __name__ == "__main__":
    sys.exit(main())
