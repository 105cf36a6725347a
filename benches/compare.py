#!/usr/bin/env python3
"""Runs ci-orch and its peers in turn on the same work, and prints how they compare.

Exits 1 if a target is missed, and 2 if a row could not be measured.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from runners import HERE, JOBS, Bench, installed
from timing import BenchmarkError, Figures, Runner, measure, race

REPO = HERE.parent


@dataclasses.dataclass
class Row:
    work: str
    figures: dict[str, Figures]
    # What was asked, what was found, and whether that is enough.
    targets: list[tuple[str, str, bool]]


def at_most(what: str, found: float, limit: float, unit: str) -> tuple[str, str, bool]:
    return f"{what} at most {limit:g}{unit}", f"{found:.2f}{unit}", found <= limit


def trivial_program(bench: Bench) -> Path:
    return bench.compile("cc", HERE / "trivial.c", "-O1", "-DTESTS=2000")


def trivial(bench: Bench, rounds: int) -> Row:
    program, count = trivial_program(bench), 2000
    peers = [bench.lit(program, count)] if installed("lit") else []
    peers += [bench.ctest("CTest", program, count)] if installed("ctest") else []
    peers += [bench.nextest(program, count)] if installed("cargo-nextest") else []
    ours = [
        bench.commands("ci-orch", [str(program)], count),
        bench.commands("ci-orch, sandbox: process", [str(program)], count, "process"),
    ]
    figures = race([bench.xargs("xargs", [str(program)], count), *ours, *peers], rounds)
    default, process = (figures[runner.name].seconds / figures["xargs"].seconds for runner in ours)
    targets = [at_most("Time to xargs", default, 2.5, "x"), at_most("With `process`", process, 2, "x")]
    for peer in peers:
        lead = figures[peer.name].seconds / figures["ci-orch"].seconds
        targets.append((f"Ahead of {peer.name}", f"{lead:.2f}x as fast", lead > 1))
    return Row("2,000 trivial tests", figures, targets)


def scale(bench: Bench, rounds: int) -> Row:
    argv = [str(trivial_program(bench))]
    runners = [
        bench.xargs("xargs, 20,000", argv, 20_000),
        bench.commands("ci-orch, 20,000", argv, 20_000),
        bench.commands("ci-orch, 2,000", argv, 2000),
    ]
    figures = race(runners, rounds)
    _, many, few = figures.values()
    growth = at_most("Cost of a test, to that among 2,000,", many.seconds / few.seconds / 10, 1.2, "x")
    return Row("20,000 trivial tests", figures, [growth, at_most("Memory", many.megabytes, 50, " MB")])


def gtest(bench: Bench, rounds: int) -> Row:
    program = bench.compile("c++", HERE / "cases.cc", "-O1", "-lgtest", "-pthread")
    runners = [Runner("the program alone, 200,000", [str(program)], bench.dir, {"CASES": "200000"})]
    for count in [200_000, 50_000]:
        suite: dict[str, object] = {"kind": "gtest", "path": str(program), "env": {"CASES": str(count)}}
        runners.append(bench.ci_orch(f"ci-orch, {count:,}", suite, count))
    figures = race(runners, rounds)
    _, many, few = figures.values()
    growth = at_most("Cost of a case, to that among 50,000,", many.seconds / few.seconds / 4, 1.2, "x")
    return Row("200,000 GoogleTest cases", figures, [growth, at_most("Memory", many.megabytes, 300, " MB")])


def piglit(bench: Bench, rounds: int) -> Row:
    if not installed("piglit"):
        raise BenchmarkError("piglit is not installed")
    matrix = REPO / "examples/piglit/matrix.yaml"
    ours = bench.ci_orch_on("ci-orch on piglit", matrix, 71, "--backend", "ocl-cpu")
    on_backend = [str(bench.binary), "exec", "--matrix", str(matrix), "--backend", "ocl-cpu", "--"]
    # This installs the runtime, outside the timed part.
    measure(Runner("installing the runtime", [*on_backend, "true"], ours.cwd, ours.env))
    results = str(bench.folder("piglit") / "results")
    argv = [
        "piglit",
        "run",
        "cl",
        results,
        "--overwrite",
        "-j",
        JOBS,
        "-x",
        "^program@execute@",
        "-x",
        "^interop@",
    ]
    theirs = Runner("piglit", on_backend + argv, bench.folder("piglit"), ours.env)
    theirs.did_the_work = lambda output: "[71/71]" in output
    # Which tests fail depends on the processor.
    ours.exit_codes = (0, 1)
    figures = race([theirs, ours], rounds)
    ratio = figures[ours.name].seconds / figures["piglit"].seconds
    return Row("piglit's 71 tests on `ocl-cpu`", figures, [at_most("Time to piglit", ratio, 1, "x")])


def crashes(bench: Bench, rounds: int) -> Row:
    if not installed("gdb"):
        raise BenchmarkError("gdb is not installed")
    argv = [str(bench.compile("cc", REPO / "tests/fixtures/zoo.c", "-g", "-pthread", "-ldl")), "segv"]
    under_gdb = ["gdb", "-nx", "-batch", "-ex", "run", "-ex", "thread apply all bt", "--args", *argv]
    theirs = bench.xargs("each under gdb", under_gdb, 200)
    theirs.did_the_work = lambda output: output.count(" in segv (") == 200
    ours = bench.commands("ci-orch on crashes", argv, 200)
    out = bench.folder("crash reports")

    def has_every_backtrace(_: str) -> bool:
        tests = json.loads((out / "report.json").read_text())["tests"]
        return (
            sum(" in segv () at " in (out / test["crash"]["backtrace"]).read_text() for test in tests) == 200
        )

    ours.argv += ["--out", str(out)]
    ours.exit_codes, ours.did_the_work = (1,), has_every_backtrace
    figures = race([theirs, ours], rounds)
    lead = figures[theirs.name].seconds / figures[ours.name].seconds
    return Row("200 tests that crash alike", figures, [("At least 10x as fast", f"{lead:.1f}x", lead >= 10)])


def history(bench: Bench, rounds: int) -> Row:
    run = bench.commands("history", [str(trivial_program(bench))], 2000)
    measure(run)
    # One real run, copied 499 times.
    (file,) = Path(run.env["CI_ORCH_STATE_DIR"]).glob("*.db")
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        for key in range(2, 501):
            db.execute(
                "INSERT INTO runs SELECT ?, ?, started_ms, exit_code, out, head FROM runs LIMIT 1", [key] * 2
            )
            db.execute(
                "INSERT INTO results SELECT ?, test, outcome, duration_ms, log, signature, whole"
                " FROM results WHERE run = 1",
                [key],
            )
        if db.execute("SELECT count(*) FROM results").fetchone() != (1_000_000,):
            raise BenchmarkError("the store does not hold a million results")
    commands = ["quarantine list", "check"]
    figures = race([Runner(c, [str(bench.binary), *c.split()], run.cwd, run.env) for c in commands], rounds)
    targets = [at_most(f"`{name}`", one.seconds * 1000, 50, " ms") for name, one in figures.items()]
    return Row("A million stored results", figures, targets)


# Each with its number of rounds.
ROWS: dict[str, tuple[Callable[[Bench, int], Row], int]] = {
    "trivial": (trivial, 5),
    "scale": (scale, 2),
    "gtest": (gtest, 2),
    "piglit": (piglit, 2),
    "crashes": (crashes, 1),
    "history": (history, 9),
}


def print_tables(rows: list[Row]) -> None:
    print("| Work | Runner | Time (s) | To the first | CPU time (s) | Peak (MB) |\n|---|---|--:|--:|--:|--:|")
    for row in rows:
        first = next(iter(row.figures.values()))
        for name, one in row.figures.items():
            work, peak = row.work if one is first else "", f"{one.megabytes:.0f}" if one.megabytes else ""
            ratio = one.seconds / first.seconds
            print(f"| {work} | {name} | {one.seconds:.3f} | {ratio:.2f}x | {one.cpu_seconds:.2f} | {peak} |")
    print("\n| Work | Target | Found | Met |\n|---|---|--:|---|")
    for row in rows:
        for index, (target, found, met) in enumerate(row.targets):
            print(f"| {'' if index else row.work} | {target} | {found} | {'yes' if met else 'NO'} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument(
        "--binary", type=Path, help="the ci-orch to measure; by default a release build is made"
    )
    parser.add_argument(
        "--rounds", type=int, help="how often each runner runs; by default each row has its own"
    )
    args = parser.parse_args()
    if set(args.rows) - set(ROWS) or (args.rounds is not None and args.rounds < 1):
        parser.error(f"the rows are {', '.join(ROWS)}, and there is at least one round")
    if not args.binary:
        subprocess.run(
            ["cargo", "build", "--release", "--locked", "--target-dir", "target"], cwd=REPO, check=True
        )
    binary = (args.binary or REPO / "target/release/ci-orch").resolve()
    # These runs must not speak for a real repository.
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        del os.environ[name]
    rows, failed = [], False
    for name in args.rows or ROWS:
        print(name, file=sys.stderr)
        make, rounds = ROWS[name]
        with tempfile.TemporaryDirectory(prefix="ci-orch-bench-") as folder:
            try:
                rows.append(make(Bench(binary, Path(folder)), args.rounds or rounds))
            except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
                print(f"{name} was not measured: {error}", file=sys.stderr)
                failed = True
    print_tables(rows)
    return 2 if failed else int(not all(met for row in rows for _, _, met in row.targets))


if __name__ == "__main__":
    sys.exit(main())
