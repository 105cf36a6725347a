"""Sets ci-orch and each of its peers up for the same work."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from timing import Runner

HERE = Path(__file__).resolve().parent
JOBS = "2"


def installed(*tools: str) -> bool:
    missing = [tool for tool in tools if not shutil.which(tool)]
    if missing:
        print(f"  left out: {', '.join(missing)} is not installed", file=sys.stderr)
    return not missing


def one_in_twenty(names: Iterable[str]) -> dict[str, str]:
    """The right outcomes where 5% of the tests fail, as in cases.cc."""
    return {name: "fail" if number % 20 == 10 else "pass" for number, name in enumerate(names)}


@dataclass
class Bench:
    binary: Path
    dir: Path

    def folder(self, name: str) -> Path:
        folder = self.dir / "".join(c if c.isalnum() else "-" for c in name)
        folder.mkdir(exist_ok=True)
        return folder

    def compile(self, compiler: str, source: Path, *flags: str) -> Path:
        program = self.folder("bin") / source.stem
        subprocess.run([compiler, "-o", program, source, *flags], check=True)
        return program

    def ci_orch(self, name: str, suite: dict[str, object], count: int, sandbox: str = "auto") -> Runner:
        """With the sandbox, crash capture, history and all four reports."""
        folder = self.folder(name)
        matrix = {
            "version": 1,
            "sandbox": sandbox,
            "quarantine": {"trigger": "never"},
            "backends": {"host": {"kind": "custom"}},
            "suites": {"bench": suite},
        }
        (folder / "matrix.yaml").write_text(json.dumps(matrix, indent=1))
        return self.ci_orch_on(name, folder / "matrix.yaml", count)

    def ci_orch_on(self, name: str, matrix: Path, count: int, *args: str, investigate: bool = False) -> Runner:
        folder = self.folder(name)
        argv = [str(self.binary), "run", "--matrix", str(matrix), "-j", JOBS, *args]
        # No peer runs a failed test again.
        argv += [] if investigate else ["--no-investigate"]
        env = {"CI_ORCH_STATE_DIR": str(folder / ".ci-orch")}
        return Runner(name, argv, folder, env, did_the_work=lambda output: f"running {count} tests" in output)

    def ci_orch_checked(self, name: str, suite: dict[str, object], right: dict[str, str]) -> Runner:
        """A run that counts only if each test has the right outcome."""
        runner = self.ci_orch(name, suite, len(right))
        out = runner.cwd / "out"

        def has_right_outcomes(_: str) -> bool:
            tests = json.loads((out / "report.json").read_bytes())["tests"]
            shutil.rmtree(out)
            return len(tests) == len(right) and {test["name"]: test["outcome"] for test in tests} == right

        runner.argv += ["--out", str(out)]
        runner.exit_codes, runner.did_the_work = (int("fail" in right.values()),), has_right_outcomes
        return runner

    def gtest(self, program: Path, count: int, failing: bool) -> tuple[Runner, Runner]:
        """cases.cc alone, and under ci-orch."""
        names = [f"Suite{n // 100}.Case{n % 100}" for n in range(count)]
        right = one_in_twenty(names) if failing else dict.fromkeys(names, "pass")
        env = {"CASES": str(count)} | ({"FAILING": "1"} if failing else {})
        work = f"{count:,}" + ", 5% failing" * failing
        alone = Runner(f"the program alone, {work}", [str(program)], self.dir, env, (int(failing),))
        alone.did_the_work = lambda output: f"PASSED  ] {list(right.values()).count('pass')} tests" in output
        suite: dict[str, object] = {"kind": "gtest", "path": str(program), "env": env}
        return alone, self.ci_orch_checked(f"ci-orch, {work}", suite, right)

    def commands(self, name: str, argv: list[str], count: int, sandbox: str = "auto") -> Runner:
        tests = {f"t{n}": argv for n in range(count)}
        return self.ci_orch(name, {"kind": "commands", "tests": tests}, count, sandbox)

    def xargs(self, name: str, argv: list[str], count: int) -> Runner:
        folder = self.folder(name)
        (folder / "names").write_text("".join(f"t{n}\n" for n in range(count)))
        return Runner(name, ["xargs", "-a", "names", "-n1", f"-P{JOBS}", *argv], folder)

    def lit(self, program: Path, count: int) -> Runner:
        folder = self.folder("lit")
        (folder / "lit.cfg").write_text(
            "import lit.formats\nconfig.name = 'bench'\nconfig.suffixes = ['.test']\n"
            "config.test_format = lit.formats.ShTest()\n"
        )
        for n in range(count):
            (folder / f"t{n}.test").write_text(f"RUN: {program}\n")
        argv = ["lit", "-j", JOBS, "--xunit-xml-output", "junit.xml", "."]
        return Runner("lit", argv, folder, did_the_work=lambda output: f"Passed: {count}" in output)

    def ctest(self, name: str, program: Path, count: int) -> Runner:
        folder = self.folder(name)
        tests = (f'add_test(t{n} "{program}")\n' for n in range(count))
        (folder / "CTestTestfile.cmake").write_text("".join(tests))
        argv = ["ctest", "-j", JOBS, "--output-junit", "junit.xml"]
        return Runner(name, argv, folder, did_the_work=lambda output: f"failed out of {count}" in output)

    def nextest(self, program: Path, count: int) -> Runner:
        """As after `cargo nextest archive`: it is told of a built program, so Cargo's time is left out."""
        folder = self.folder("nextest")
        package_id = f"path+file://{folder}#bench@0.1.0"
        target = {"name": "bench", "kind": ["test"], "crate_types": ["bin"], "src_path": str(program)}
        package = {
            "name": "bench",
            "version": "0.1.0",
            "id": package_id,
            "manifest_path": str(folder / "Cargo.toml"),
            "targets": [target],
            "dependencies": [],
            "features": {},
        }
        cargo = {
            "version": 1,
            "packages": [package],
            "workspace_members": [package_id],
            "workspace_root": str(folder),
            "target_directory": str(folder),
        }
        binary = {
            "binary-id": "bench",
            "binary-name": "bench",
            "package-id": package_id,
            "kind": "test",
            "binary-path": str(program),
            "build-platform": "target",
        }
        build = {
            "target-directory": str(folder),
            "base-output-directories": [],
            "non-test-binaries": {},
            "linked-paths": [],
        }
        (folder / "Cargo.toml").touch()
        (folder / "cargo.json").write_text(json.dumps(cargo))
        (folder / "binaries.json").write_text(
            json.dumps({"rust-build-meta": build, "rust-binaries": {"bench": binary}})
        )
        (folder / "nextest.toml").write_text("[profile.default.junit]\npath = 'junit.xml'\n")
        argv = ["cargo-nextest", "nextest", "run", "-j", JOBS, "--config-file", "nextest.toml"]
        argv += ["--color=never", "--cargo-metadata", "cargo.json", "--binaries-metadata", "binaries.json"]
        return Runner("nextest", argv, folder, did_the_work=lambda output: f"{count} passed" in output)
