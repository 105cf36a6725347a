#!/usr/bin/env python3
"""Installs real drivers from an empty cache, with ci-orch and with their own package manager in turn.

Each driver is then probed from the warm cache. Needs micromamba, and apt-get with its lists up to date.
Exits 1 if ci-orch takes over twice the peer's time, and 2 if a row could not be measured.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from timing import BenchmarkError, Runner, measure

REPO = Path(__file__).resolve().parent.parent
MOST = 2.0

# What `apt-get install` does before it runs any package's scripts, for a user who is not root.
APT = """
mkdir -p archives/partial prefix && : >status
apt-get install -qq --download-only --no-install-recommends -o Debug::NoLocking=true \\
  -o Dir::State::status="$PWD/status" -o Dir::State::extended_states="$PWD/states" -o Dir::Cache="$PWD" "$1"
for package in archives/*.deb; do dpkg-deb --extract "$package" prefix; done
"""


@dataclass
class Driver:
    pin: dict[str, str]
    kind: str
    # Below the prefix.
    icd: str
    env: dict[str, str]


DRIVERS = {
    "lavapipe": Driver(
        {"conda": "conda-forge::mesa-lavapipe", "version": "26.2.3"},
        "vulkan",
        f"share/vulkan/icd.d/lvp_icd.{os.uname().machine}.json",
        {},
    ),
    "pocl": Driver(
        {"conda": "conda-forge::pocl-cpu", "version": "7.1"}, "opencl", "etc/OpenCL/vendors/pocl.icd", {}
    ),
    "rusticl": Driver(
        {"deb": "mesa-opencl-icd"},
        "opencl",
        "etc/OpenCL/vendors/rusticl.icd",
        {"RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"},
    ),
}


def peer(driver: Driver, folder: Path) -> Runner:
    if "deb" in driver.pin:
        return Runner("apt-get", ["sh", "-ec", APT, "sh", driver.pin["deb"]], folder)
    # `create` would leave this folder in the user's list of environments.
    (folder / "prefix/conda-meta").mkdir(parents=True)
    (folder / "prefix/conda-meta/history").touch()
    spec = f"{driver.pin['conda']}=={driver.pin['version']}"
    argv = ["micromamba", "install", "--yes", "--quiet", "--prefix", str(folder / "prefix"), spec]
    return Runner("micromamba", argv, folder, {"CONDA_PKGS_DIRS": str(folder / "packages")})


def ours(driver: Driver, folder: Path, binary: Path) -> Runner:
    backend = {
        "kind": driver.kind,
        "runtimes": ["driver"],
        "icd": "${backend.prefix}/" + driver.icd,
        "env": driver.env,
    }
    matrix = {"version": 1, "backends": {"driver": backend}, "suites": {"smoke": {"kind": "selftest"}}}
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    pins = {"linux": {"driver": {**driver.pin, "dependencies": True}}}
    (folder / "dependencies.json").write_text(json.dumps(pins))
    env = {f"CI_ORCH_{name}_DIR": str(folder / name.lower()) for name in ["CACHE", "STATE", "LOCK"]}
    return Runner("ci-orch", [str(binary), "pins", "install"], folder, env)


def check_works(install: Runner) -> None:
    """Packages come only through their clients, so a run in which these fail has used no network."""
    stubs = install.cwd / "failing"
    stubs.mkdir()
    for client in ["micromamba", "apt-get"]:
        (stubs / client).symlink_to("/bin/false")
    env = install.env | {"PATH": f"{stubs}:{os.environ['PATH']}"}
    measure(Runner("the self-tests", [install.argv[0], "run", "--read-only"], install.cwd, env))


def compare(driver: Driver, binary: Path, rounds: int) -> dict[str, float]:
    """The median seconds of the peer, and then of ci-orch. Every other round goes in reverse."""
    taken: dict[str, list[float]] = {}
    for number in range(rounds):
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            runners = [peer(driver, Path(one)), ours(driver, Path(other), binary)]
            for runner in reversed(runners) if number % 2 else runners:
                if not shutil.which(runner.argv[0]):
                    raise BenchmarkError(f"{runner.argv[0]} is not installed")
                taken.setdefault(runner.name, []).append(measure(runner).seconds)
                print(f"  {runner.name}: {taken[runner.name][-1]:.1f} s", file=sys.stderr)
            if number == 0:
                check_works(runners[1])
    return {name: statistics.median(seconds) for name, seconds in taken.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drivers", nargs="*", metavar="DRIVER", help=f"{', '.join(DRIVERS)} [default: all]")
    parser.add_argument("--binary", type=Path, help="[default: a release build, made now]")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.drivers) - set(DRIVERS):
        parser.error(f"no such driver: {', '.join(sorted(unknown))}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not args.binary:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=REPO, check=True)
    binary = (args.binary or REPO / "target/release/ci-orch").resolve()

    status, rows = 0, []
    for name in args.drivers or DRIVERS:
        print(name, file=sys.stderr)
        try:
            (other, theirs), (_, own) = compare(DRIVERS[name], binary, args.rounds).items()
        except BenchmarkError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            status = 2
            continue
        met = own <= MOST * theirs
        status = max(status, int(not met))
        cells = [name, other, f"{theirs:.1f}", f"{own:.1f}", f"{own / theirs:.2f}x", "yes" if met else "no"]
        rows.append(f"| {' | '.join(cells)} |")
    print(f"| Driver | Peer | Peer (s) | ci-orch (s) | To the peer | At most {MOST:g}x |")
    print("|---|---|--:|--:|--:|---|", *rows, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
