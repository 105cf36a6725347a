"""ci-orch's way into lit, which loads this file as the configuration of an empty suite.

It replaces lit's pool of workers: tests are listed, or the wanted ones run here, one after the other.
Where an earlier process has saved the suite's own configuration, that is not loaded again.
"""

from __future__ import annotations

import contextlib
import copy
import json
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

sys.path.insert(0, str(Path(__file__).parent.parent))
import ci_orch_lit_listing
import ci_orch_lit_saved

del sys.path[0]

_text = os.environ.pop("CI_ORCH_REQUEST")
REQUEST = json.loads(Path(_text[1:]).read_bytes() if _text.startswith("@") else _text)
GOOGLETEST = json.loads(os.environ.pop("CI_ORCH_LIT_GOOGLETEST", "null"))
DROPPED = set(REQUEST["dropped"])
PASSED_ON = {name: value for name, value in os.environ.items() if name not in DROPPED}
STATUSES = {
    "UNSUPPORTED": "skip",
    "SKIPPED": "skip",
    "EXCLUDED": "skip",
    "XFAIL": "xfail",
    "XPASS": "xpass",
    "FLAKYPASS": "flaky",
}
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


def environment_of(test: Any) -> dict[str, str]:
    """Puts back what a configuration removed or replaced. Its additions to a search path stay."""
    environment = dict(test.config.environment)
    for name, value in PASSED_ON.items():
        own = environment.setdefault(name, value)
        if name in REQUEST["forced"] and own != value:
            is_search_path = own and name.endswith(("PATH", "LD_PRELOAD"))
            missing = [entry for entry in value.split(":") if entry not in own.split(":")]
            environment[name] = ":".join([own, *missing]) if is_search_path else value
    if "LIT_PRESERVES_TMP" not in os.environ and "TMPDIR" in os.environ:
        environment.update(dict.fromkeys(["TMP", "TMPDIR", "TEMP", "TEMPDIR"], os.environ["TMPDIR"]))
    return environment


def own_copy(test: Any) -> Any:
    """lit sends each test to its worker as a pickle, so what a format changes in it reaches no other test."""
    with contextlib.suppress(Exception):
        return pickle.loads(pickle.dumps(test))
    with contextlib.suppress(Exception):
        return copy.deepcopy(test)
    return test


def run_test(test: Any, lit_config: Any, name: str, number: int) -> None:
    # ci-orch keeps the time, so that it can take the stack of a hang.
    test.config.maxIndividualTestTime = lit_config._maxIndividualTestTime = 0
    test.config.environment = {**environment_of(test), "CI_ORCH_LIT_TEST": name}
    say(f"{REQUEST['mark']} start {number}")
    test.setResult(sys.modules["lit.worker"]._execute(test, lit_config))
    if getattr(test, "gtest_json_file", None):
        Path(test.gtest_json_file).unlink(missing_ok=True)
    code, output = test.result.code, test.result.output or ""
    status = STATUSES.get(code.name, "fail" if code.isFailure else "pass")
    reason = "" if code.name == "PASS" else f"lit says {code.name}"
    if reason and status != "flaky":
        exits = [line for line in output.splitlines() if line.startswith("Exit Code:")]
        details = exits[0] if exits else output.strip().rpartition("\n")[2]
        reason += f" ({details[:200]})" if details else ""
    say(f"{output}\n{REQUEST['mark']} end {number} {status} {reason}")


def become_googletest(shard: Any) -> NoReturn:
    """ci-orch reads such a program's own lines and report."""
    environment = {**environment_of(shard), **dict(GOOGLETEST["env"])}
    argv = ci_orch_lit_listing.googletest_command(shard) + GOOGLETEST["args"]
    sys.stdout.flush()
    ci_orch_lit_listing.restore_signals()
    os.execvpe(argv[0], argv, {name: value for name, value in environment.items() if value is not None})


def run_wanted(tests: dict[str, Any], lit_config: Any) -> NoReturn:
    if GOOGLETEST and GOOGLETEST["shard"] in tests:
        become_googletest(tests[GOOGLETEST["shard"]])
    errors, deadline = lit_config.numErrors, time.monotonic() + REQUEST["seconds"]
    for wanted in REQUEST["tests"]:
        if wanted["name"] in tests:
            run_test(own_copy(tests[wanted["name"]]), lit_config, wanted["name"], wanted["id"])
        if time.monotonic() > deadline:
            break
    sys.exit(2 if lit_config.numErrors > errors else 0)


def run_tests(selected: list[Any], *_: Any) -> NoReturn:
    """lit calls this once it has loaded the configuration and chosen its tests."""
    del LIT_CONFIG.warning
    tests = ci_orch_lit_listing.by_name(selected)
    is_plain = SAVED.save(tests, LIT_CONFIG)
    if REQUEST["list"]:
        entries = ci_orch_lit_listing.entries(tests, LIT_CONFIG, environment_of, is_plain)
        Path(REQUEST["list"]).write_text(json.dumps(entries))
    run_wanted(tests, LIT_CONFIG)


CONFIG_CLASS.fromdefaults = staticmethod(defaults)
LIT_CONFIG.warning = warning
vars(sys.modules["lit.main"])["run_tests"] = run_tests

SAVED = ci_orch_lit_saved.SavedConfiguration(REQUEST)
_restored = SAVED.restore_or_prepare(while_waiting=lambda: say(f"{REQUEST['mark']} waiting"))
if _restored:
    run_wanted(*_restored)
