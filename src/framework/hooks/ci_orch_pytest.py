"""ci-orch's pytest plugin: lists tests, or runs the wanted ones and marks where each starts and ends."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from time import monotonic as now
from typing import Any

import pytest  # type: ignore[import-not-found, unused-ignore]
from _pytest import fixtures  # type: ignore[import-not-found, unused-ignore]

_text = os.environ.pop("CI_ORCH_REQUEST")
REQUEST = json.loads(Path(_text[1:]).read_bytes() if _text.startswith("@") else _text)
WANTED = {test["name"]: test["id"] for test in REQUEST["tests"]}
FILES = {Path(test["file"]) for test in REQUEST["tests"] if test["file"]}
NEEDED = FILES | {folder for file in FILES for folder in file.parents}
# A test may redirect or close its own standard output.
OUT = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
OUT_OF_TIME = "ci-orch goes on in a new process"
WORST_LAST = ["", "pass", "skip", "xfail", "xpass", "fail"]

listed: list[dict[str, Any]] = []
verdicts: dict[str, tuple[str, str]] = {}
outside_failures: list[str] = []
deadline = 0.0
usual_finish: Any = fixtures.FixtureDef.finish
usual_excepthook = sys.excepthook


class FailedTestsStatus(int):
    """The exit status that failed tests gave, as opposed to an equal one that a plugin sets."""


def say(text: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    OUT.write(text + "\n")
    OUT.flush()


def name_of(nodeid: str) -> str:
    return nodeid.encode("utf-8", "backslashreplace").decode() or "."


@functools.lru_cache(maxsize=None)
def conftests(file: str | None) -> list[str]:
    """The files that define a test's fixtures, and so are as much its code as its own file."""
    found = [folder / "conftest.py" for folder in Path(file).parents] if file else []
    return [str(conftest) for conftest in found if conftest.is_file()]


def path_of(node: Any) -> str:
    return str(node.path if hasattr(node, "path") else node.fspath)


def judge(report: Any) -> tuple[str, str]:
    """The status and reason of one phase of a test."""
    expected = getattr(report, "wasxfail", None)
    if report.failed:
        text = report.longreprtext
        if text.startswith(("[XPASS(strict)]", "Unexpected success")):
            return "xpass", text
        errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
        crash = getattr(report.longrepr, "reprcrash", None)
        return "fail", crash.message if crash else errors[-1] if errors else text
    if report.skipped and expected is not None:
        return "xfail", expected
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
        return "skip", reason.replace("Skipped: ", "", 1)
    return "pass", "" if expected is None else "it is marked xfail, but not strictly, and passed"


def record(name: str, report: Any) -> None:
    if report.outcome == "rerun":
        say(f"\n{report.longreprtext}\n---- a plugin runs it again ----")
        verdicts.pop(name, None)
        return
    status, reason = judge(report)
    if report.failed:
        say("\n" + report.longreprtext)
        for title, text in report.sections:
            say(f"---- {title} ----\n{text}")
    # Set-up and tear-down passing prove nothing, and a skipped subtest leaves its test alone.
    decides = report.failed or (not hasattr(report, "context") and (report.skipped or report.when == "call"))
    if decides and WORST_LAST.index(status) > WORST_LAST.index(verdicts.get(name, ("", ""))[0]):
        verdicts[name] = (status, reason)


def start(name: str) -> None:
    say(f"##ci-orch start {WANTED[name]}")


def end(name: str) -> None:
    status, reason = verdicts.get(name, ("fail", "pytest did not call it"))
    say(f"##ci-orch end {WANTED[name]} {status} {' '.join(reason.split())[:300]}")


def fail_outside(reason: str) -> None:
    """Reports a failure that is no one test's, so that no test's baseline or xfail mark can hide it."""
    outside_failures.append(reason)
    say(f"##ci-orch outside {' '.join(reason.split())[:300]}")


def finish(self: Any, request: Any) -> None:
    """Tears a fixture down. pytest would count a shared one's error for whichever test came last."""
    if self.scope == "function" or not request.config.pluginmanager.has_plugin(__name__):
        usual_finish(self, request)
        return
    try:
        usual_finish(self, request)
    except (Exception, pytest.fail.Exception) as error:  # noqa: BLE001
        say("\n" + traceback.format_exc())
        fail_outside(f"the tear-down of the {self.scope} fixture `{self.argname}` failed: {error!r}")
        request.session.shouldstop = "a tear-down failed"


def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
    usual_excepthook(kind, error, trace)
    fail_outside(f"pytest ended with {error!r}")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: Any) -> None:
    sys.excepthook = excepthook
    setattr(fixtures.FixtureDef, "finish", finish)  # noqa: B010
    # ci-orch spreads the tests itself, so pytest-xdist must not.
    if hasattr(config.option, "dist"):
        config.option.dist, config.option.tx, config.option.numprocesses = "no", [], 0


def ignore(collection_path: Path) -> bool | None:
    unneeded = WANTED and collection_path not in NEEDED and collection_path.name != "__init__.py"
    return True if unneeded else None


def ignore_before_pytest_7(path: Any) -> bool | None:
    return ignore(Path(path))


pytest_ignore_collect = ignore if hasattr(pytest, "version_tuple") else ignore_before_pytest_7


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, None]:
    """A module that skips or cannot be imported counts as one test, and leaves the others alone."""
    report = (yield).get_result()
    if report.passed:
        return
    name = name_of(report.nodeid)
    listed.append({"name": name, "file": path_of(collector)})
    if name in WANTED and name not in verdicts:
        start(name)
        record(name, report)
        end(name)
    elif report.failed:
        say(report.longreprtext)
    report.outcome, report.result = "passed", []


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[Any]) -> Generator[None, Any, None]:
    yield
    if WANTED:
        failed = any(status == "fail" for status, _ in verdicts.values())
        items[:] = [item for item in items if name_of(item.nodeid) in WANTED and not failed]


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: Any) -> bool | None:
    global deadline
    if WANTED:
        deadline = now() + REQUEST["seconds"]
        return None
    for item in session.items:
        is_instance = hasattr(item, "callspec") and item.nodeid.endswith(item.name)
        family = item.nodeid[: -len(item.name)] + item.name.split("[")[0] if is_instance else None
        file = path_of(item)
        listed.append({"name": name_of(item.nodeid), "file": file, "helpers": conftests(file), "family": family})
    Path(REQUEST["list"]).write_text(json.dumps(listed))
    return True


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: Any) -> Generator[None, Any, None]:
    """Spans every try, where a plugin runs a test more than once."""
    start(name_of(item.nodeid))
    if (yield).excinfo is None:
        end(name_of(item.nodeid))


def pytest_runtest_teardown(item: Any) -> None:
    if now() > deadline:
        item.session.shouldstop = OUT_OF_TIME


def pytest_runtest_logreport(report: Any) -> None:
    record(name_of(report.nodeid), report)


@pytest.hookimpl(hookwrapper=True)
def pytest_report_teststatus() -> Generator[None, Any, None]:
    """Keeps the letters that show progress out of the logs."""
    outcome = yield
    if outcome.get_result():
        category, _, word = outcome.get_result()
        outcome.force_result((category, "", word))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_sessionfinish(session: Any, exitstatus: int) -> Generator[None, Any, None]:
    is_out_of_time = exitstatus == pytest.ExitCode.INTERRUPTED and session.shouldstop == OUT_OF_TIME
    if is_out_of_time or exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
    elif exitstatus == pytest.ExitCode.TESTS_FAILED:
        session.exitstatus = FailedTestsStatus(exitstatus)
    before = session.exitstatus
    if (yield).excinfo or (session.exitstatus is not before and session.exitstatus):
        fail_outside("a plugin or conftest.py failed the session at its end")
    if outside_failures:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
