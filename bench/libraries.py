"""Builds a C program for farwin, MPICH and Open MPI, and says how to launch each."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE = HERE.parent / "target/release"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PEERS = Path(os.environ.get("MPI_PEERS", CACHE / "mpi-peers"))

# Keeps all traffic on a loopback interface of its own.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@dataclass(frozen=True)
class Setup:
    """One way to run one library."""

    library: str
    environment: str = ""
    flags: str = ""

    def command(self, program: Path, ranks: int) -> list[str]:
        """`program` is what was given to `build` as its output."""
        if self.library == "farwin":
            launcher = [str(RELEASE / "farwin"), "run"]
        else:
            launcher = [str(PEERS / self.library / "bin/mpiexec")]
        if self.library == "openmpi":
            launcher.append("--allow-run-as-root")
        launch = [*launcher, "-n", str(ranks), *self.flags.split()]
        return ["env", *self.environment.split(), *launch, f"{program}.{self.library}"]


def build(source: str, output: Path) -> None:
    """Installs the peers from conda-forge, if this is their first use."""
    if not (RELEASE / "libmpi_abi.so").exists():
        raise SystemExit("there is no release build: run `cargo build --release` first")
    compilers = {"farwin": [str(RELEASE / "farwin"), "cc", str(HERE / source)]}
    for name in ("mpich", "openmpi"):
        prefix = PEERS / name
        if not (prefix / "bin/mpiexec").exists():
            install = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
            subprocess.run([*install, f"{name}=5", "ucx"], check=True)
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        compilers[name] = ["cc", str(HERE / source), *paths, "-lmpi"]
    for name, compiler in compilers.items():
        subprocess.run([*compiler, "-O2", "-o", f"{output}.{name}"], check=True)


def figures(command: list[str], seconds: int = 90) -> dict[str, float]:
    """The lines `name<TAB>number` that a command printed before it ended or ran out of time."""
    limited = ["timeout", "-k2", str(seconds), *command]
    output = subprocess.run(limited, capture_output=True, text=True, errors="replace", check=False)
    if output.returncode:
        print(f"status {output.returncode} from", *command, output.stderr[-300:], file=sys.stderr)
    rows = (line.split("\t") for line in output.stdout.splitlines())
    return {row[0]: float(row[1]) for row in rows if len(row) == 2}
