"""Times commands in turn, so that a change in the machine's load meets them all alike."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


class BenchmarkError(Exception):
    """A runner did not do the work, so its time would mean nothing."""


@dataclass
class Runner:
    name: str
    argv: list[str]
    cwd: Path
    env: dict[str, str] = field(default_factory=dict)
    exit_codes: tuple[int, ...] = (0,)
    # Given what the command printed, says whether all the work was done.
    did_the_work: Callable[[str], bool] = lambda _: True


@dataclass
class Figures:
    seconds: float
    # Of the whole process tree.
    cpu_seconds: float
    # The peak of the runner's own process, without its tests.
    megabytes: float


def _peak_megabytes(pid: int) -> float:
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 / 1e6 if found else 0


def measure(runner: Runner) -> Figures:
    # The rusage of a child has the peak of its largest descendant, so the runner's own is sampled.
    peaks = [0.0]
    ended = threading.Event()

    def sample(pid: int) -> None:
        while not ended.wait(0.02):
            peaks.append(_peak_megabytes(pid))

    env = os.environ | runner.env
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            runner.argv, cwd=runner.cwd, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        threading.Thread(target=sample, args=[process.pid], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if process.returncode not in runner.exit_codes or not runner.did_the_work(output):
        raise BenchmarkError(
            f"{runner.name} did not do the work (exit {process.returncode}):\n{output[-2000:]}"
        )
    return Figures(seconds, usage.ru_utime + usage.ru_stime, max(peaks))


def race(runners: list[Runner], rounds: int) -> dict[str, Figures]:
    """Each runner's median times and highest peak. Every other round goes in reverse."""
    taken: dict[str, list[Figures]] = {runner.name: [] for runner in runners}
    for number in range(rounds):
        for runner in reversed(runners) if number % 2 else runners:
            taken[runner.name].append(measure(runner))
            print(f"  {runner.name}: {taken[runner.name][-1].seconds:.3f} s", file=sys.stderr)
    return {
        name: Figures(
            statistics.median(one.seconds for one in figures),
            statistics.median(one.cpu_seconds for one in figures),
            max(one.megabytes for one in figures),
        )
        for name, figures in taken.items()
    }
