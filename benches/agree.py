#!/usr/bin/env python3
"""Runs an existing suite under its own runner and under ci-orch, and compares the two test for test and in time.

Exits 1 if a verdict differs or ci-orch is slower, and 2 if a runner did not do the work.
"""

import argparse
import collections
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from runners import HERE, JOBS, Bench
from timing import BenchmarkError, Runner, measure, race

DIFFERENTIAL = HERE.parent / "tests/differential"
sys.path.append(str(DIFFERENTIAL))

from frameworks import ctest, pytest

SHOWN = 50

Outcomes = list[tuple[str, str]]
# The framework's own runner, the keys that give ci-orch the same tests, and a reader of what the first said.
Setup = tuple[Runner, dict[str, object], Callable[[], Outcomes]]


def on_pytest(path: Path, args: list[str], scratch: Path) -> Setup:
    log = scratch / "reports.jsonl"
    log.touch()
    env = {"REPORT_LOG": str(log), "PYTHONPATH": str(DIFFERENTIAL / "programs")}
    argv = ["pytest", str(path), f"-n{JOBS}", "-p", "report_log", *args]

    def read() -> Outcomes:
        outcomes: Outcomes = pytest.read_report(log)
        log.write_text("")
        return outcomes

    return Runner(f"pytest -n{JOBS}", argv, scratch, env, (0, 1)), {"args": args}, read


def on_ctest(path: Path, args: list[str], _: Path) -> Setup:
    argv = ["ctest", "-T", "Test", "-j", JOBS, *args]
    return Runner("CTest", argv, path, exit_codes=(0, 8)), {"args": args}, lambda: ctest.read_report(path)


def on_piglit(path: Path, args: list[str], scratch: Path) -> Setup:
    parser = argparse.ArgumentParser(prog="for piglit")
    parser.add_argument("-t", action="append", default=[], metavar="INCLUDE")
    parser.add_argument("-x", action="append", default=[], metavar="EXCLUDE")
    filters = parser.parse_args(args)
    argv = [str(path / "piglit") if (path / "piglit").is_file() else "piglit", "run", "cl", "results"]
    argv += ["--overwrite", "-j", JOBS, *args]

    def read() -> Outcomes:
        words = {"warn": "pass", "notrun": "skip"}
        outcomes = []
        for name, test in json.loads((scratch / "results/results.json").read_bytes())["tests"].items():
            outcomes.append((name, test["result"]))
            outcomes += [
                (f"{name}@{part}", word) for part, word in test["subtests"].items() if part != "__type__"
            ]
        return [(name, words.get(word, word)) for name, word in outcomes]

    own = Runner("piglit", argv, scratch, {"PIGLIT_COMPRESSION": "none"})
    return own, {"include": filters.t, "exclude": filters.x}, read


KINDS = {"pytest": on_pytest, "ctest": on_ctest, "piglit": on_piglit}


def differences(own: Outcomes, ours: Outcomes) -> list[str]:
    said: dict[str, tuple[list[str], list[str]]] = collections.defaultdict(lambda: ([], []))
    for side, outcomes in enumerate([own, ours]):
        for name, outcome in sorted(outcomes):
            # piglit's own runner puts the names of subtests in lower case.
            said[name.lower() if "@" in name else name][side].append(outcome)
    return [
        f"{name}: {', '.join(one) or 'nothing'} under its own runner, {', '.join(other) or 'nothing'} under ci-orch"
        for name, (one, other) in sorted(said.items())
        if one != other
    ]


def compare(options: argparse.Namespace, bench: Bench) -> bool:
    path = options.path.resolve()
    own, keys, read_own = KINDS[options.kind](path, options.args, bench.folder("own"))
    matrix = bench.folder("ci-orch") / "matrix.yaml"
    content = {
        "version": 1,
        "quarantine": {"trigger": "never"},
        "backends": {"backend": options.backend},
        "suites": {"suite": {"kind": options.kind, "path": str(path), **keys}},
    }
    matrix.write_text(json.dumps(content | ({"pins": str(options.pins.resolve())} if options.pins else {})))
    ours = bench.ci_orch_on("ci-orch", matrix, 0, "--out", "out")
    ours.exit_codes = (0, 1)
    on_backend = [str(bench.binary), "exec", "--matrix", str(matrix), "--backend", "backend", "--"]
    # This installs the runtime, outside the timed part.
    measure(Runner("installing the runtime", [*on_backend, "true"], ours.cwd, ours.env))
    own.argv, own.env = on_backend + own.argv, own.env | ours.env

    def read_ours() -> Outcomes:
        tests = json.loads((ours.cwd / "out/report.json").read_bytes())["tests"]
        return [(test["name"], test["outcome"]) for test in tests]

    rounds: dict[str, list[Outcomes]] = {own.name: [], ours.name: []}

    def keep(name: str, outcomes: Outcomes) -> bool:
        rounds[name].append(outcomes)
        return bool(outcomes)

    own.did_the_work = lambda _: keep(own.name, read_own())
    ours.did_the_work = lambda _: keep(ours.name, read_ours())
    figures = race([own, ours], options.rounds)

    found = sorted({line for pair in zip(*rounds.values()) for line in differences(*pair)})
    for line in found[:SHOWN]:
        print(line)
    for name, one in figures.items():
        totals = collections.Counter(outcome for _, outcome in rounds[name][-1])
        counts = ", ".join(f"{count} {outcome}" for outcome, count in totals.most_common())
        print(f"{name}: {counts}; {one.seconds:.1f} s, {one.cpu_seconds:.1f} s of CPU")
    ratio = figures[ours.name].seconds / figures[own.name].seconds
    print(f"{len(found)} verdicts differ; ci-orch takes {ratio:.2f} times as long")
    return not found and ratio <= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=HERE.parent / "target/release/ci-orch")
    parser.add_argument("--rounds", type=int, default=1, help="how often each runner runs")
    parser.add_argument(
        "--backend",
        type=json.loads,
        default={"kind": "custom"},
        help="a backend's keys as JSON; both runners run on it. By default the host as it is",
    )
    parser.add_argument("--pins", type=Path, help="the pin file, for a backend with `runtimes`")
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("path", type=Path, help="as the suite's `path` in a matrix")
    parser.add_argument("args", nargs=argparse.REMAINDER, help="for the framework; for piglit only -t and -x")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("there is at least one round")
    # These runs must not speak for a real repository.
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="ci-orch-bench-") as folder:
        try:
            return int(not compare(options, Bench(options.binary.resolve(), Path(folder))))
        except (BenchmarkError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main())
