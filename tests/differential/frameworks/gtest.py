"""GoogleTest, judged by its JSON report."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from project import Project, Trait, Verdicts


@dataclass
class Recipe:
    # Separated by `|`. `{name}` is the test's own name, and `{other}` that of another.
    steps: str
    when: str = "body"
    trait: Trait | None = None


GOOD = [
    Recipe("say fine"),
    Recipe("no-terminal"),
    Recipe("no-input"),
    Recipe("skip"),
    Recipe("skip", "set-up"),
    Recipe("dies"),
    Recipe("child-crashes-unheeded"),
    Recipe("say-unended no newline"),
    Recipe("say-binary|say-much"),
    Recipe("say [  FAILED  ] {name} (0 ms)", trait=Trait.IMITATES_END),
    Recipe("say [  SKIPPED ] {name} (0 ms)", trait=Trait.IMITATES_END),
    Recipe("say [ RUN      ] {other}|say [  FAILED  ] {other} (0 ms)"),
    Recipe("say-on-stderr kernel.cc:3: Failure"),
    Recipe("say kernel.cc:3: Failure", "suite-tear-down"),
]
BAD = [
    Recipe("fail"),
    Recipe("fail-fatally"),
    Recipe("fail|skip"),
    Recipe("throw"),
    Recipe("throw-int"),
    Recipe("does-not-die"),
    Recipe("fail-fatally", "set-up"),
    Recipe("fail", "tear-down"),
    Recipe("say [       OK ] {name} (0 ms)|fail"),
    Recipe("say [  SKIPPED ] {name} (0 ms)|fail"),
    Recipe("say [       OK ] {name} (0 ms)|say [  PASSED  ] 1 test.|exit 0"),
    Recipe("say [       OK ] {name} (0 ms)|segfault"),
    Recipe("segfault"),
    Recipe("abort"),
    Recipe("exit 0"),
    Recipe("exit-at-once 0"),
    Recipe("exit 1"),
    # A fork that crashes is taken for a death test.
    Recipe("child-crashes"),
    Recipe("leak"),
    Recipe("crash-at-exit"),
    Recipe("fail-at-exit"),
    Recipe("fail-fatally", "suite-set-up"),
    Recipe("fail", "suite-tear-down"),
    Recipe("throw", "suite-tear-down"),
    Recipe("fail", "global-set-up"),
    Recipe("fail", "global-tear-down"),
]
SUITES = ["Queue", "Queue", "QueueTwo", "Image", "Image/2d", "DISABLED_Image", "Größe", "PipeDeathTest"]
# Several are patterns for others, where a filter is written carelessly.
NAMES = [
    "a_b",
    "a-b",
    "a:b",
    "a*",
    "a?b",
    "a b",
    "a.b",
    "a",
    "ab/0",
    "π",
    'say "a"',
    "a (1 ms)",
    "DISABLED_a",
]
COMPILED = [("Typed/0", "Adds"), ("Typed/1", "Adds"), ("QueueDeathTest", "Overflows")]


def add_program(project: Project, path: str) -> None:
    project.add_program(path, "gtest.cc", "-lgtest", "-pthread")


def describe(project: Project, path: str, recipe: Recipe, suite: str, name: str, other: str) -> None:
    steps = recipe.steps.format(name=f"{suite}.{name}", other=other).split("|")
    owner = {"suite": [suite, "*"], "global": ["*", "*"]}.get(recipe.when.split("-")[0], [suite, name])
    project.write(f"{path}.cases", "\t".join([recipe.when, *owner, *steps]))


def in_filter(suite: str, name: str) -> str:
    """No filter tells apart two tests for which this is the same."""
    return re.sub(r"[-:*]", "?", f"{suite}.{name}")


def generate(project: Project) -> None:
    project.path = "unit"
    add_program(project, "unit")
    taken: list[tuple[str, str]] = []
    for number, recipe in enumerate(project.mix(GOOD, BAD)):
        word, shape = project.word(), project.random.choice(["plain", "odd", "odd", "value", "compiled"])
        suite = project.random.choice(SUITES)
        name = f"{project.random.choice(NAMES)}_{word}"
        if shape == "value":
            suite, name = "Sizes/Valued", f"Copies/{word}{number}"
            project.write("unit.cases", f"value\t{word}{number}\t*")
        elif shape == "compiled" and (unused := [test for test in COMPILED if test not in taken]):
            suite, name = project.random.choice(unused)
        else:
            is_taken = in_filter(suite, name) in [in_filter(*test) for test in taken]
            name = f"{word}{number}" if shape == "plain" or is_taken else name
            project.write("unit.cases", f"test\t{suite}\t{name}")
        describe(project, "unit", recipe, suite, name, ".".join(project.random.choice(taken or COMPILED)))
        project.note(f"{suite}.{name}", recipe.trait)
        taken.append((suite, name))
    if project.chance(0.08):
        project.write("unit.cases", "no-printer\t*\t*")
    for flag in [
        "--gtest_also_run_disabled_tests",
        "--gtest_brief=1",
        "--gtest_shuffle",
        "--gtest_print_time=0",
    ]:
        project.args += [flag] * project.chance(0.1)
    project.args += own_filter(project) * project.selection.in_args


def own_filter(project: Project) -> list[str]:
    return [f"--gtest_filter={'-' * project.selection.negated}*{project.selection.word}*"]


def read_report(file: Path) -> list[tuple[str, str]]:
    """A failure outside any test has an empty name."""
    # GoogleTest 1.12 leaves out the comma before a failure of the whole program.
    report = json.loads(file.read_bytes().replace(b"\n    }    {\n", b"},{"))
    tests = []
    for suite in report["testsuites"]:
        for test in suite["testsuite"]:
            name = f"{suite['name']}.{test['name']}" if test["name"] else ""
            # Where `char` is signed, each byte of a name is escaped as a character.
            if all(ord(character) < 256 for character in name):
                name = name.encode("latin-1").decode()
            tests.append(
                (name, "fail" if "failures" in test else "pass" if test["result"] == "COMPLETED" else "skip")
            )
    return tests


def run(project: Project) -> Verdicts:
    """A process that dies writes no report, so each test also runs alone, as a shard of one."""
    report = project.root / "own.json"

    def start(**variables: str) -> tuple[int, list[tuple[str, str]] | None]:
        report.unlink(missing_ok=True)
        code = project.run(
            "./unit", *project.args, *own_filter(project), f"--gtest_output=json:{report}", **variables
        )
        return code, read_report(report) if report.exists() else None

    count = len(start(DRY_RUN="1")[1] or [])
    verdicts = Verdicts(start()[0] != 0, [])
    for index in range(count):
        shard = {"GTEST_TOTAL_SHARDS": str(count), "GTEST_SHARD_INDEX": str(index)}
        # A shard also reports disabled tests, which a dry run shows as the only skips.
        listed = dict(start(DRY_RUN="1", **shard)[1] or [])
        verdicts.tests += [(name, "skip") for name in listed if listed[name] == "skip"]
        for name in [name for name in listed if listed[name] == "pass"]:
            code, tests = start(**shard)
            if tests is None:
                verdicts.tests.append((name, "crash" if code < 0 else "unfinished"))
                continue
            said = dict(tests)
            verdicts.tests.append((name, said[name]))
            if "" in said or code != (said[name] == "fail"):
                project.note(name, Trait.PROCESS_FAILS)
    return verdicts
