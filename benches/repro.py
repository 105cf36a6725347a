#!/usr/bin/env python3
"""Measures `ci-orch repro`: how fast a long recording shrinks, and how many of piglit's tests replay faithfully.

Both run on Intel's CPU runtime. Exits 1 if a target is missed, and 2 if a row could not be measured.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
CALLS = 100_000
MOST_SECONDS = 120
MOST_CALLS_LEFT = 20
LEAST_FAITHFUL = 0.98


def timed(argv: list[str], folder: Path) -> tuple[float, str]:
    start = time.monotonic()
    env = os.environ | {"CALLS": str(CALLS)}
    done = subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, text=True, check=False)
    return time.monotonic() - start, done.stdout


def shrink(binary: str, folder: Path) -> bool:
    source = REPO / "tests/fixtures/repro/calls.c"
    subprocess.run(["cc", str(source), "-o", "calls", "-lOpenCL", "-lpthread"], cwd=folder, check=True)
    alone, _ = timed([binary, "exec", "--backend", "intel", "--", "./calls", "many", "crash"], folder)
    seconds, output = timed([binary, "repro", "--backend", "intel", "long/many", "-o", "bug", "--json"], folder)
    made = json.loads(output)
    print(
        f"{made['recorded_calls']:,} calls shrink to {made['calls']} in {seconds:.0f} s, "
        f"which is {seconds / alone:.0f} times the test's own {alone:.1f} s"
    )
    return bool(seconds <= MOST_SECONDS and made["calls"] <= MOST_CALLS_LEFT)


def piglit(binary: str, folder: Path) -> bool:
    tests = json.loads(timed([binary, "repro", "--backend", "intel", "piglit", "--check-replay", "--json"], folder)[1])
    others = [test for test in tests if test["deviation"]]
    for test in others:
        print(f"{test['test']}: {test['deviation']}")
    share = 1 - len(others) / len(tests)
    print(f"{len(tests) - len(others)} of piglit's {len(tests)} passing tests replay faithfully: {share:.1%}")
    return share >= LEAST_FAITHFUL


ROWS = {"shrink": shrink, "piglit": piglit}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=REPO / "target/release/ci-orch")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="shrink or piglit; both by default")
    options = parser.parse_args()
    if set(options.rows) - set(ROWS):
        parser.error("the rows are shrink and piglit")
    runtimes = ["oclcpu", "fpgaemu", "cmplr_lib", "tbb"]
    matrix = {
        "version": 1,
        "pins": str(REPO / "dependencies.json"),
        "backends": {"intel": {"kind": "opencl", "runtimes": runtimes, "icd": "${backend.prefix}/lib/libintelocl.so"}},
        "suites": {
            "long": {"kind": "commands", "tests": {"many": ["./calls", "many", "crash"]}},
            "piglit": {"kind": "piglit", "profile": "cl", "timeout": "5m"},
        },
    }
    with tempfile.TemporaryDirectory(prefix="ci-orch-bench-") as name:
        folder, binary = Path(name), str(options.binary.resolve())
        (folder / "matrix.yaml").write_text(json.dumps(matrix))
        try:
            subprocess.run([binary, "pins", "install"], cwd=folder, check=True, stdout=sys.stderr)
            met = [ROWS[row](binary, folder) for row in options.rows or ROWS]
        except (OSError, subprocess.CalledProcessError, ValueError, KeyError) as error:
            print(f"error: a row could not be measured: {error!r}", file=sys.stderr)
            return 2
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
