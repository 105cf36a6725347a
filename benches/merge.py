#!/usr/bin/env python3
"""Measures `ci-orch merge` on made-up shards: benches/merge.py [--results N] [--shards N]."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MATRIX = "version: 1\nbackends: {b: {kind: custom}}\nsuites: {s: {kind: commands, tests: {t: 'true'}}}\n"
READ_ALL = "import json, sys\nkept = [json.load(open(file)) for file in sys.argv[1:]]"


def measure(argv: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    start = time.monotonic()
    child = subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{argv[0]} failed")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def write_shards(binary: str, folder: Path, results: int, shards: int) -> list[str]:
    """Copies of one real report, each with its own share of passing tests that printed nothing."""
    (folder / "matrix.yaml").write_text(MATRIX)
    subprocess.run([binary, "run", "--out", "seed"], cwd=folder, check=True, capture_output=True)
    report = json.loads((folder / "seed/report.json").read_text())
    test = report["tests"][0]
    report["suites"][0]["selected"] = results
    files = []
    for index in range(1, shards + 1):
        report["run"]["shard"] = {"index": index, "count": shards}
        report["tests"] = [test | {"name": f"Suite{n % 997}.Case/{n}"} for n in range(index - 1, results, shards)]
        shard = folder / "shards" / str(index)
        (shard / "logs").mkdir(parents=True)
        (shard / test["log"]).touch()
        (shard / "report.json").write_text(json.dumps(report))
        files.append(str(shard / "report.json"))
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/ci-orch")
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--shards", type=int, default=100)
    args = parser.parse_args()
    binary = str(args.binary.resolve())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CI_ORCH_STATE_DIR"] = str(folder / "state")
        files = write_shards(binary, folder, args.results, args.shards)
        rows = {
            "ci-orch merge": measure([binary, "merge", "shards", "--out", "merged"], folder),
            "Python, only parsing the same files": measure([sys.executable, "-c", READ_ALL, *files], folder),
        }
        for what, (seconds, megabytes) in rows.items():
            print(f"{what}: {seconds:.1f} s, {megabytes:.0f} MB")
        for file in [*sorted((folder / "merged").glob("*.*")), folder / "state/state.db"]:
            print(f"{file.name}: {file.stat().st_size / 2**20:.1f} MB")


if __name__ == "__main__":
    main()
