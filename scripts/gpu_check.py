#!/usr/bin/env python3
"""Repeats ci-orch's checks and figures on a host with an NVIDIA GPU.

Needs the CUDA toolkit, CMake 3.24 and GoogleTest; the PyTorch checks also need pytest and torch.
Exits 0 only if every check passed or said why it was skipped.
"""

import argparse
import importlib.util
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu_check_vulkan

REPOSITORY = Path(__file__).resolve().parent.parent
FIXTURES = REPOSITORY / "tests/fixtures/gpu"
ROUNDS = 7
Json = dict[str, Any]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(condition: object, what: str) -> None:
    if not condition:
        raise Failed(what)


def timed(command: list[str], env: dict[str, str] | None = None) -> tuple[float, int, str]:
    start = time.monotonic()
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return time.monotonic() - start, done.returncode, done.stdout.decode(errors="replace")


def must(*command: str) -> float:
    seconds, code, output = timed(list(command))
    require(code == 0, f"{' '.join(command)} exited {code}:\n{output[-3000:]}")
    return seconds


@dataclass
class Run:
    seconds: float
    out: Path
    report: Json

    def test(self, name: str) -> Json:
        found: list[Json] = [test for test in self.report["tests"] if test["name"].endswith(name)]
        require(found, f"no test {name} was reported")
        return found[0]

    def outcomes(self) -> dict[str, int]:
        return dict(Counter(test["outcome"] for test in self.report["tests"]))

    def note(self, name: str, outcome: str, pattern: str) -> str:
        """The note of a test that matches the pattern."""
        test = self.test(name)
        require(test["outcome"] == outcome, f"{name} is {test['outcome']}, not {outcome}")
        notes: list[str] = test.get("detail", {}).get("notes", [])
        found = [note for note in notes if re.search(pattern, note)]
        require(found, f"{name} has no note like `{pattern}` among {notes}")
        return f"{name}: {outcome}; {found[0]}"


@dataclass
class Host:
    program: str
    work: Path
    runs: int = 0

    def built(self, name: str) -> str:
        return str(self.work / "build" / name)

    def matrix(self, name: str, suite: Json, backend: Json | None = None) -> Path:
        path = self.work / name / "matrix.yaml"
        path.parent.mkdir()
        backends = {"gpu": backend or {"kind": "cuda"}}
        path.write_text(json.dumps({"version": 1, "backends": backends, "suites": {name: suite}}))
        return path

    def run(self, matrix: Path, code: int, *args: str, **variables: str) -> Run:
        """Runs ci-orch, which must exit with the code and leave the quarantine empty."""
        self.runs += 1
        out = self.work / "reports" / str(self.runs)
        env = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "GH_"))}
        env |= variables
        env["CI_ORCH_STATE_DIR"] = str(self.work / "state" / matrix.parent.name)
        env["CI_ORCH_CACHE_DIR"] = str(self.work / "cache")
        ours = [self.program, "--matrix", str(matrix)]
        seconds, got, output = timed([*ours, "run", "--out", str(out), *args], env)
        (self.work / "reports").mkdir(exist_ok=True)
        out.with_suffix(".log").write_text(output)
        require(got == code, f"ci-orch exited {got}, not {code}:\n{output[-3000:]}")
        listed = timed([*ours, "quarantine", "list", "--json"], env)[2]
        require(json.loads(listed) == [], f"something was quarantined: {listed}")
        report = json.loads((out / "report.json").read_text())
        idle = [suite["name"] for suite in report["suites"] if suite["used_backend"] is False]
        require(set(idle) <= {"stub", "hidden", "one-lock", "two-locks"}, f"{idle} did use the GPU, and are said not to")
        return Run(seconds, out, report)


def self_tests(run: Run) -> str:
    require(run.outcomes() == {"pass": 4}, str(run.outcomes()))
    backend = run.report["backends"][0]
    require(backend["devices"][0]["id"].startswith(("GPU-", "MIG-")), "the device has no UUID")
    return f"{backend['device']}, {backend['platform']}, driver {backend['driver']}: 4 self-tests pass"


def cuda(host: Host) -> str:
    return self_tests(host.run(REPOSITORY / "matrix.yaml", 0, "--backend", "cuda"))


def opencl(host: Host) -> str:
    backend = {"kind": "opencl", "icd": "libnvidia-opencl.so.1", "expect": {"platform": "NVIDIA"}}
    return self_tests(host.run(host.matrix("opencl", {"kind": "selftest"}, backend), 0))


def reproducer(host: Host) -> str:
    """Needs OpenCL's headers, and a loader with layers, which the CUDA toolkit's is not."""
    program, source = host.built("calls"), FIXTURES.parent / "repro/calls.c"
    flags = shlex.split(os.environ.get("CFLAGS", "") + " " + os.environ.get("LDFLAGS", ""))
    must("cc", *flags, str(source), "-o", program, "-l:libOpenCL.so.1", "-lpthread")
    modes = ["buffers", "images", "maps", "svm", "threads", "includes", "linking", "binary", "many"]
    tests = {mode: [program, mode] for mode in modes} | {"fault": [program, "many", "crash"]}
    backend = {"kind": "opencl", "icd": "libnvidia-opencl.so.1", "expect": {"platform": "NVIDIA"}}
    matrix = host.matrix("calls", {"kind": "commands", "tests": tests}, backend)
    repro = [host.program, "--matrix", str(matrix), "repro", "--backend", "gpu"]
    _, code, output = timed([*repro, "calls", "--check-replay"])
    require(code == 0 and f"{len(modes)} of {len(modes)} " in output, output)
    seconds, code, output = timed([*repro, "calls/fault", "-o", str(matrix.parent / "bug")])
    size = re.search(r"(\d+) calls of \d+", output)
    require(code == 0 and size and int(size[1]) < 20, output)
    return f"{len(modes)} tests replay faithfully; a fault shrinks to {size and size[0]} in {seconds:.0f} s"


def mask(host: Host) -> str:
    run = host.run(host.matrix("mask", {"kind": "selftest"}), 4, CUDA_VISIBLE_DEVICES="")
    backend = run.report["backends"][0]
    require(backend["status"] == "unavailable", backend["status"])
    return str(backend["reason"])


def pins(host: Host) -> str:
    toolkit = Path(shutil.which("nvcc") or "nvcc").resolve().parent.parent
    libraries = sorted(toolkit.glob("lib64/libcudart.so*"))
    if not libraries:
        raise Skipped(f"there is no libcudart.so in {toolkit}/lib64")
    suite = {"kind": "commands", "tests": {"ok": [host.built("faults_shared")]}}
    matrix = host.matrix("pins", suite, {"kind": "cuda", "runtimes": ["cudart", "driver"]})
    with tarfile.open(matrix.parent / "cudart.tar.gz", "w:gz", dereference=True) as archive:
        for library in libraries:
            archive.add(library, f"lib/{library.name}")

    def run_with(driver: str, code: int) -> Json:
        entries = {"cudart": {"version": "1", "url": "cudart.tar.gz"}, "driver": {"version": driver, "system": True}}
        (matrix.parent / "dependencies.json").write_text(json.dumps({"linux": entries}))
        backend: Json = host.run(matrix, code).report["backends"][0]
        return backend

    run_with(">=450", 0)
    command = [host.program, "--matrix", str(matrix), "exec", "--backend", "gpu", "--", "ldd"]
    env = os.environ | {"CI_ORCH_CACHE_DIR": str(host.work / "cache")}
    linked = timed([*command, host.built("faults_shared")], env)[2]
    require(re.search(rf"libcudart\S* => {re.escape(str(host.work))}/cache/", linked), linked)
    return f"a pinned libcudart is the one loaded; {run_with('>=9999', 4)['reason']}"


def faults(host: Host) -> str:
    modes = ["ok", "illegal", "misaligned", "assert", "spin", "host-pointer"]
    suite = {"kind": "commands", "timeout": "6s", "tests": {mode: [host.built("faults"), mode] for mode in modes}}
    # Left as it is, this variable would make `illegal` pass.
    run = host.run(host.matrix("faults", suite), 1, CUDA_ENABLE_COREDUMP_ON_EXCEPTION="1")
    require(run.test("ok")["outcome"] == "pass", "ok did not pass")
    require(run.test("illegal")["investigation"]["blame"] == "test", str(run.test("illegal")["investigation"]))
    crash, hang = run.test("host-pointer")["crash"], run.test("spin")["crash"]
    require(crash and crash["signal"] == "SIGSEGV" and crash["blame"] != "backend", str(crash))
    for stopped in (crash, hang):
        backtrace = (run.out / stopped["backtrace"]).read_text()
        require("libcuda.so" in backtrace and re.search(r"main .*faults\.cu:\d+", backtrace), backtrace[:3000])
    lines = [
        run.note("illegal", "fail", r"kernel wild_write, at \S*faults\.cu:7"),
        run.note("misaligned", "fail", r"misaligned.* kernel quiet_write, at \S*faults\.cu:7"),
        run.note("assert", "fail", r"kernel failing_assert, at \S*faults\.cu:14"),
        run.note("spin", "timeout", r"kernel spin, at \S*faults\.cu:\d+"),
        f"host-pointer: crash; SIGSEGV in {crash['function']} ({crash['module']}), blame {crash['blame']}",
        "illegal: " + run.test("illegal")["investigation"]["why"],
        f"health signals: {len(run.report['backends'][0]['health'])}",
    ]
    return "\n    ".join(lines)


def core_dump(host: Host) -> str:
    """Where compute-sanitizer finds nothing, a GPU core dump is next."""
    matrix = host.matrix("dump", {"kind": "commands", "tests": {"misaligned": [host.built("faults"), "misaligned"]}})
    (matrix.parent / "compute-sanitizer").symlink_to("/bin/true")
    run = host.run(matrix, 1, PATH=f"{matrix.parent}:{os.environ['PATH']}")
    return run.note("misaligned", "fail", r"core dump.* kernel quiet_write, at \S*faults\.cu:7")


def one_bad_test(host: Host) -> str:
    matrix = host.matrix("bad", {"kind": "gtest", "path": host.built("short_tests")})
    crashed = host.run(matrix, 1, CRASH_AT="250")
    require(crashed.outcomes() == {"pass": 499, "crash": 1}, str(crashed.outcomes()))
    faulted = host.run(matrix, 1, FAULT_AT="250")
    require(faulted.outcomes() == {"pass": 499, "fail": 1}, str(faulted.outcomes()))
    note = faulted.note("/250", "fail", r"kernel fill, at \S*short_tests\.cu:7")
    return f"499 pass beside a crash ({crashed.seconds:.1f} s) or a fault ({faulted.seconds:.1f} s); {note}"


def torch_matrix(host: Host, name: str, file: str, **keys: object) -> Path:
    if not all(importlib.util.find_spec(module) for module in ("pytest", "torch")):
        raise Skipped("this Python has no pytest or no torch")
    matrix = host.matrix(name, {"kind": "pytest", "path": "."} | keys)
    shutil.copy(FIXTURES / file, matrix.parent / "test_torch.py")
    return matrix


def pytorch(host: Host) -> str:
    matrix = torch_matrix(host, "torch", "torch_suite.py")
    run = host.run(matrix, 1, "--no-investigate")
    require(run.outcomes() == {"pass": 21, "fail": 1}, str(run.outcomes()))
    return f"21 pass in {run.seconds:.1f} s; " + run.note("out_of_range", "fail", "assertion .* in kernel")


def culprits(host: Host) -> str:
    matrix, lines = torch_matrix(host, "culprits", "torch_culprits.py"), []
    for group in ("TestLateFault", "TestKeptMemory"):
        run = host.run(matrix, 1, "--filter", group)
        require(run.outcomes() == {"pass": 3, "fail": 1}, str(run.outcomes()))
        found = run.test("test_victim")["investigation"]
        require(found["blame"] == "test" and str(found["culprit"]).endswith("test_culprit"), str(found))
        require("--after" in found["next"], found["next"])
        lines.append(f"{found['why']} ({run.seconds:.0f} s)")
    return "\n    ".join(lines)


def fall_back(host: Host) -> str:
    """Tests that load the toolkit's stub, or that hide the GPU, pass on the CPU."""
    stubs = sorted(Path(shutil.which("nvcc") or "nvcc").resolve().parent.parent.glob("lib64/stubs/libcuda.so"))
    if not stubs:
        raise Skipped("the toolkit has no stub libcuda.so")
    (host.work / "stubs").mkdir()
    (host.work / "stubs/libcuda.so.1").symlink_to(stubs[0])
    cases = {"real": {}, "stub": {"LD_LIBRARY_PATH": str(host.work / "stubs")}, "hidden": {"CUDA_VISIBLE_DEVICES": ""}}
    for name, env in cases.items():
        matrix = torch_matrix(host, name, "torch_culprits.py", env=env, include=["TestAnyDevice"])
        warnings = host.run(matrix, 0).report["warnings"]
        is_named = any(f"no test of suite {name} used" in warning for warning in warnings)
        require(is_named == bool(env), f"{name}: {warnings}")
    return "a warning with the stub and with a hidden GPU, and none on the GPU"


def batch_times(host: Host, name: str) -> tuple[float, float, str]:
    """The medians of the bare binary and of ci-orch, run by turns."""
    matrix = host.matrix(name, {"kind": "gtest", "path": host.built("short_tests")})
    bare, ours = [], []
    for _ in range(ROUNDS):
        bare.append(must(host.built("short_tests")))
        run = host.run(matrix, 0)
        require(run.outcomes() == {"pass": 500}, str(run.outcomes()))
        ours.append(run.seconds)
    spread = f"first {ours[0]:.2f}, least {min(ours):.2f}, most {max(ours):.2f}"
    return statistics.median(bare), statistics.median(ours), spread


def overhead(host: Host) -> str:
    bare, ours, spread = batch_times(host, "overhead")
    figures = f"bare {bare:.2f} s, ci-orch {ours:.2f} s ({spread}); the limit is {bare * 1.1 + 1:.2f} s"
    require(ours <= bare * 1.1 + 1, figures)
    return figures


def plain_failures(host: Host) -> str:
    matrix = host.matrix("plain", {"kind": "gtest", "path": host.built("short_tests")})
    passing, failing = [], []
    for _ in range(ROUNDS):
        passing.append(host.run(matrix, 0).seconds)
        run = host.run(matrix, 1, "--no-investigate", WRONG="1")
        require(run.outcomes() == {"pass": 475, "fail": 25}, str(run.outcomes()))
        failing.append(run.seconds)
    without, with_them = statistics.median(passing), statistics.median(failing)
    figures = f"25 failures {with_them:.2f} s, none {without:.2f} s: {with_them / without:.2f} times as long"
    require(with_them <= 2 * without, figures)
    return figures


def against_ctest(host: Host) -> str:
    _, ours, _ = batch_times(host, "ctest")
    ctest = must("ctest", "-j4", "--test-dir", host.built("."))
    figures = f"ctest -j4 {ctest:.1f} s, ci-orch {ours:.2f} s: {ctest / ours:.0f} times faster"
    require(ctest >= 50 * ours, figures)
    return figures


CHECKS: dict[str, Callable[[Host], str]] = {
    check.__name__: check
    for check in (
        *(cuda, opencl, reproducer, mask, pins, faults, core_dump, one_bad_test, pytorch, culprits, fall_back),
        *(overhead, plain_failures, against_ctest),
    )
}
CHECKS |= gpu_check_vulkan.checks(require, Skipped)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ci-orch", default=str(REPOSITORY / "target/release/ci-orch"), help="the binary")
    parser.add_argument("--gtest-source", type=Path, help="GoogleTest's source, if it is not installed")
    parser.add_argument("--skip", action="append", default=[], choices=CHECKS, help="leave a check out")
    parser.add_argument("--only", action="append", choices=CHECKS, help="leave the other checks out")
    args = parser.parse_args()
    host = Host(str(Path(args.ci_orch).resolve()), Path(tempfile.mkdtemp(prefix="ci-orch-gpu-")))
    print(f"Builds and reports go in {host.work}", flush=True)
    try:
        source = [f"-DGTEST_SOURCE={args.gtest_source.resolve()}"] if args.gtest_source else []
        must(host.program, "--version")
        must("cmake", "-S", str(FIXTURES), "-B", host.built("."), *source)
        must("cmake", "--build", host.built("."), "--parallel")
    except (Failed, OSError) as error:
        print(f"Cannot start: {error}\n\n{__doc__}", file=sys.stderr)
        return 2
    failures = 0
    for name, check in CHECKS.items():
        try:
            if name in args.skip or (args.only and name not in args.only):
                raise Skipped("as asked")
            print(f"ok      {name}: {check(host)}", flush=True)
        except Skipped as why:
            print(f"skipped {name}: {why}", flush=True)
        except Failed as why:
            failures += 1
            print(f"FAILED  {name}: {why}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
