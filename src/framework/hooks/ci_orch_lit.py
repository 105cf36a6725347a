"""ci-orch's way into lit, which loads this file as the configuration of an empty suite.

It replaces lit's pool of workers: tests are listed, or the wanted ones run here, one after the other.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

_text = os.environ.pop("CI_ORCH_REQUEST")
REQUEST = json.loads(Path(_text[1:]).read_bytes() if _text.startswith("@") else _text)
DROPPED = set(REQUEST["dropped"])
PASSED_ON = {name: value for name, value in os.environ.items() if name not in DROPPED}
STATUSES = {"UNSUPPORTED": "skip", "SKIPPED": "skip", "EXCLUDED": "skip", "XFAIL": "xfail", "XPASS": "xpass"}
LIT_CONFIG: Any = globals()["lit_config"]
CONFIG_CLASS: Any = type(globals()["config"])

lit_defaults = CONFIG_CLASS.fromdefaults
lit_warning = LIT_CONFIG.warning


def say(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace") + b"\n")
    sys.stdout.buffer.flush()


def defaults(lit_config: Any) -> Any:
    """What a configuration starts from, so that the programs it asks see the backend too."""
    config = lit_defaults(lit_config)
    config.environment = {**PASSED_ON, **config.environment}
    return config


def warning(message: str) -> None:
    if os.path.dirname(__file__) not in message:
        lit_warning(message)


def show_backend(environment: dict[str, str]) -> None:
    """Puts back what a configuration removed or replaced. Its additions to a search path stay."""
    for name, value in PASSED_ON.items():
        own = environment.setdefault(name, value)
        if name in REQUEST["forced"] and own != value:
            is_search_path = own and name.endswith(("PATH", "LD_PRELOAD"))
            missing = [entry for entry in value.split(":") if entry not in own.split(":")]
            environment[name] = ":".join([own, *missing]) if is_search_path else value


def by_name(tests: list[Any]) -> dict[str, Any]:
    """A test's name is its path within its suite, unless nested suites share that path."""
    paths = ["/".join(test.path_in_suite) for test in tests]
    counts = collections.Counter(paths)
    named = {path if counts[path] == 1 else test.getFullName(): test for path, test in zip(paths, tests)}
    return {name.encode("utf-8", "backslashreplace").decode(): named[name] for name in sorted(named)}


def timeout_of(test: Any) -> Any:
    return getattr(test.config, "maxIndividualTestTime", 0) or LIT_CONFIG.maxIndividualTestTime


def lock_of(test: Any, number: int) -> str | None:
    """A parallelism group of N becomes N locks."""
    group = test.config.parallelism_group
    group = group(test) if callable(group) else group
    limit = LIT_CONFIG.parallelism_groups.get(group)
    return f"{group} {number % limit}" if limit else None


def list_tests(tests: dict[str, Any]) -> None:
    entries = []
    for number, (name, test) in enumerate(tests.items()):
        file = test.getFilePath() if test.getFilePath().isprintable() else None
        entries.append({"name": name, "file": file, "timeout": timeout_of(test), "lock": lock_of(test, number)})
    Path(REQUEST["list"]).write_text(json.dumps(entries))


def run_test(test: Any, name: str, number: int) -> bool:
    """Returns whether the next test may follow in this process."""
    # ci-orch keeps the time, so that it can take the stack of a hang.
    test.config.maxIndividualTestTime = LIT_CONFIG._maxIndividualTestTime = 0
    show_backend(test.config.environment)
    test.config.environment["CI_ORCH_LIT_TEST"] = name
    say(f"{REQUEST['mark']} start {number}")
    test.setResult(sys.modules["lit.worker"]._execute(test, LIT_CONFIG))
    code, output = test.result.code, test.result.output or ""
    status = STATUSES.get(code.name, "fail" if code.isFailure else "pass")
    reason = ""
    if code.name != "PASS":
        exits = [line for line in output.splitlines() if line.startswith("Exit Code:")]
        details = exits[0] if exits else output.strip().rpartition("\n")[2]
        reason = f"lit says {code.name}" + (f" ({details[:200]})" if details else "")
    say(f"{output}\n{REQUEST['mark']} end {number} {status} {reason}")
    return not code.isFailure


def run_tests(selected: list[Any], *_: Any) -> None:
    os.close(LOCK)
    tests = by_name(selected)
    if REQUEST["list"]:
        list_tests(tests)
    deadline = time.monotonic() + REQUEST["seconds"]
    for wanted in REQUEST["tests"]:
        if wanted["name"] in tests and not run_test(tests[wanted["name"]], wanted["name"], wanted["id"]):
            sys.exit(2 if LIT_CONFIG.numErrors else 1)
        if time.monotonic() > deadline:
            break
    sys.exit(2 if LIT_CONFIG.numErrors else 0)


# Real configurations write files of fixed names while they load.
LOCK = os.open(REQUEST["lock"], os.O_RDONLY)
with contextlib.suppress(OSError):
    fcntl.flock(LOCK, fcntl.LOCK_EX)

CONFIG_CLASS.fromdefaults = staticmethod(defaults)
LIT_CONFIG.warning = warning
vars(sys.modules["lit.main"])["run_tests"] = run_tests
