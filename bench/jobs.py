#!/usr/bin/env python3
"""Measures whole jobs: starting, crowding, idling and memory, and the Rust API beside the C one.

Times are the best of three. Run it after `cargo build --release`, with nothing else running.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from libraries import ISOLATED, RELEASE, Setup, build, figures

ROUNDS = range(3)
FARWIN = Setup("farwin")
LIBRARIES = [FARWIN, Setup("mpich"), Setup("openmpi", "", "--oversubscribe")]
TRANSPORTS = {name: Setup("farwin", "", f"--transport {name}") for name in ("shm", "tcp")}
# The cases of rma_bench.c, as `farwin bench` knows them.
IN_RUST = {
    "put_8": "put",
    "get_8": "get",
    "acc_8": "accumulate",
    "fetch_add": "fetch-add",
    "compare_swap": "compare-swap",
    "lock_epoch": "lock-epoch",
    "fence_epoch": "fence-epoch",
}


def row(title: str, cells: dict[str, float]) -> None:
    print(f"{title:42}", ", ".join(f"{name} {figure:.4g}" for name, figure in cells.items()), flush=True)


def milliseconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(["timeout", "60", *command], check=True)
    return (time.perf_counter() - start) * 1e3


def time_starts(program: Path) -> None:
    def best(setup: Setup, ranks: int) -> float:
        return min(milliseconds([*setup.command(program, ranks), "start"]) for _ in ROUNDS)

    row("start, one window, end; 4 ranks (ms)", {setup.library: best(setup, 4) for setup in LIBRARIES})
    row("the same on farwin, by ranks (ms)", {f"{ranks}:": best(FARWIN, ranks) for ranks in (16, 32, 64)})


def loopback_bytes() -> int:
    counters = next(line for line in Path("/proc/net/dev").read_text().splitlines() if "lo:" in line)
    return int(counters.split(":")[1].split()[0])


def simulate() -> None:
    seconds, mebibytes = {}, {}
    for ranks in (256, 1024, 4096):
        before = loopback_bytes()
        command = [str(RELEASE / "farwin"), "bench", f"--simulate={ranks}"]
        seconds[f"{ranks}:"] = min(figures(command)["seconds"] for _ in ROUNDS)
        mebibytes[f"{ranks}:"] = (loopback_bytes() - before) / len(ROUNDS) / 2**20
    row("join and one window; simulated ranks (s)", seconds)
    row("their traffic, leaving included (MiB)", mebibytes)


def time_crowds(program: Path) -> None:
    on_two = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
    commands = {it.library: [*on_two, *it.command(program, 8), "epochs"] for it in LIBRARIES}
    runs = {library: [figures(command) for _ in ROUNDS] for library, command in commands.items()}
    for epoch in ("fence", "lock"):
        best = {library: min(run[epoch] for run in rounds) for library, rounds in runs.items()}
        row(f"{epoch} epoch; 8 ranks on 2 cores (µs)", best)


def weigh(program: Path) -> None:
    idle = {name: figures([*setup.command(program, 4), "idle"]) for name, setup in TRANSPORTS.items()}
    row("idle; 4 ranks (% of a core for each)", {name: it["percent"] for name, it in idle.items()})
    held = {name: figures([*setup.command(program, 16), "memory"]) for name, setup in TRANSPORTS.items()}
    row("resident; 16 ranks (MiB)", {name: it["own"] / 1024 for name, it in held.items()})
    row("for each peer (KiB)", {name: (it["connected"] - it["own"]) / 15 for name, it in held.items()})


def compare_apis(program: Path) -> None:
    def in_rust() -> dict[str, float]:
        output = subprocess.check_output([RELEASE / "farwin", "bench", "--size=8", "--json"])
        return {it["operation"]: it["medianSeconds"] * 1e9 for it in json.loads(output)["results"]}

    rounds = [(in_rust(), figures([*FARWIN.command(program, 2), "allocate", *IN_RUST])) for _ in ROUNDS]
    for case, operation in IN_RUST.items():
        best = {"Rust": min(rust[operation] for rust, _ in rounds), "C": min(c[case] for _, c in rounds)}
        row(f"{operation}; shared memory (ns)", best)


def main() -> int:
    if len(sys.argv) == 3 and sys.argv[1] == "--built":
        for section in (time_starts, time_crowds, weigh):
            section(Path(sys.argv[2], "job"))
        simulate()
        compare_apis(Path(sys.argv[2], "rma"))
        return 0
    if len(sys.argv) > 1:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        build("job_bench.c", Path(folder, "job"))
        build("rma_bench.c", Path(folder, "rma"))
        return subprocess.call([*ISOLATED, sys.executable, __file__, "--built", folder])


if __name__ == "__main__":
    sys.exit(main())
