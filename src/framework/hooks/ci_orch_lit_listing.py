"""Names lit's tests, and finds the cases behind the shards of its GoogleTest format."""

from __future__ import annotations

import collections
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from ci_orch_lit_saved import private_variables

GOOGLETEST_GROUP = re.compile(r"(\S+)\.(?:  # .*)?")
GOOGLETEST_CASE = re.compile(r"  (\S.*?)(?:  # .*)?")


def printable(name: str) -> str:
    return name.encode("utf-8", "backslashreplace").decode()


def unused(name: str, taken: Any) -> str:
    numbered = (f"{name} ({number})" for number in range(2, sys.maxsize))
    return name if name not in taken else next(other for other in numbered if other not in taken)


def by_name(tests: list[Any]) -> dict[str, Any]:
    """A test's name is its path within its suite, unless nested suites share that path."""
    tests = sorted(tests, key=lambda test: test.getFilePath())
    paths = ["/".join(test.path_in_suite) for test in tests]
    counts = collections.Counter(paths)
    named: dict[str, Any] = {}
    for path, test in zip(paths, tests):
        named[unused(printable(path if counts[path] == 1 else test.getFullName()), named)] = test
    return dict(sorted(named.items()))


def entry_of(name: str, test: Any, number: int, lit_config: Any) -> dict[str, Any]:
    group = test.config.parallelism_group
    group = group(test) if callable(group) else group
    limit = lit_config.parallelism_groups.get(group)
    return {
        "name": name,
        "file": test.getFilePath() if test.getFilePath().isprintable() else None,
        "timeout": getattr(test.config, "maxIndividualTestTime", 0) or lit_config.maxIndividualTestTime,
        # A parallelism group of N becomes N locks.
        "lock": f"{group} {number % limit}" if limit else None,
        "is_error": test.path_in_suite[-1] == "failed_to_discover_tests_from_gtest",
    }


def is_googletest_shard(test: Any, lit_config: Any) -> bool:
    """A format that runs its shards in a way of its own must go on doing so."""
    usual = sys.modules["lit.formats"].GoogleTest.execute
    is_usual = getattr(type(test.config.test_format), "execute", None) is usual
    is_wrapped = lit_config.useValgrind or lit_config.noExecute
    return bool(getattr(test, "gtest_json_file", None)) and is_usual and not is_wrapped


def googletest_command(shard: Any) -> list[str]:
    return list(shard.config.test_format.prepareCmd([shard.file_path]))


def restore_signals() -> None:
    """Python ignores these, and a program that replaces it would too."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


def googletest_cases(shard: Any, environment: dict[str, str]) -> list[tuple[str, str]]:
    """The group and the name of each case that would run, in order. There are none if the program fails."""
    command = [*googletest_command(shard), "--gtest_list_tests"]
    quiet = {name: value for name, value in environment.items() if name != "GTEST_OUTPUT"}
    listed = subprocess.run(command, env=quiet, stdout=subprocess.PIPE, check=False)
    runs_disabled = environment.get("GTEST_ALSO_RUN_DISABLED_TESTS", "0") != "0"
    cases, group = [], None
    for line in listed.stdout.decode(errors="replace").split("\n") if listed.returncode == 0 else []:
        if found := GOOGLETEST_GROUP.fullmatch(line):
            group = found[1]
        elif group and (found := GOOGLETEST_CASE.fullmatch(line)):
            cases.append((group, found[1]))
    return [case for case in cases if runs_disabled or "/DISABLED_" not in "/{}/{}".format(*case)]


def googletest_program(shards: dict[str, Any], environment: dict[str, str], is_sharded: bool) -> dict[str, Any]:
    """The cases of one program that fall to these shards. GoogleTest deals them out in turn."""
    first = next(iter(shards.values()))
    path = first.path_in_suite[:-2] if is_sharded else first.path_in_suite
    count = int(first.path_in_suite[-1]) if is_sharded else 1
    names = {int(shard.path_in_suite[-2]) if is_sharded else 0: name for name, shard in shards.items()}
    cases = [
        {"name": printable("/".join([*path, *case])), "filter": ".".join(case), "shard": names[number % count]}
        for number, case in enumerate(googletest_cases(first, environment))
        if number % count in names
    ]
    return {"cases": cases, "argv": googletest_command(first)}


def entries(
    tests: dict[str, Any], lit_config: Any, environment_of: Callable[[Any], dict[str, str]], is_plain: bool
) -> list[dict[str, Any]]:
    """An entry for each test, and one for all the shards of a GoogleTest program."""
    listed: list[dict[str, Any]] = []
    programs: dict[tuple[int, str], dict[str, Any]] = collections.defaultdict(dict)
    for name, test in tests.items():
        if is_googletest_shard(test, lit_config):
            programs[id(test.suite), test.file_path][name] = test
        else:
            listed.append(entry_of(name, test, len(listed), lit_config))

    found: list[tuple[dict[str, Any], dict[str, Any]]] = []
    for shards in programs.values():
        environment = environment_of(next(iter(shards.values())))
        program = googletest_program(shards, environment, getattr(lit_config, "gtest_sharding", True))
        private = private_variables(environment)
        fixed = {name: value for name, value in environment.items() if name not in private}
        is_text = all(printable(text) == text for text in [*fixed, *fixed.values(), *program["argv"]])
        program["argv"] = [printable(word) for word in program["argv"]]
        program["environment"] = {"fixed": fixed, "private": list(private_variables(os.environ))}
        found.append((shards, program if is_plain and is_text else {**program, "environment": None}))

    counts = collections.Counter([*tests, *(case["name"] for _, program in found for case in program["cases"])])
    taken = set(tests)
    for shards, program in found:
        for case in program["cases"]:
            suite = "" if counts[case["name"]] == 1 else f"{shards[case['shard']].suite.name} :: "
            case["name"] = unused(suite + case["name"], taken)
            taken.add(case["name"])
        if program["cases"]:
            name, first = next(iter(shards.items()))
            listed.append({**entry_of(name, first, len(listed), lit_config), "own": program})
        else:
            listed.extend([entry_of(name, shard, len(listed), lit_config) for name, shard in shards.items()])
    return listed
