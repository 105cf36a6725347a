"""Catch2, judged by its XML report."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from project import Project, Trait, Verdicts


@dataclass
class Recipe:
    # Separated by `|`.
    steps: str
    tags: str = ""
    trait: Trait | None = None


PASSED = "say All tests passed (1 assertion in 1 test case)"
GOOD = [
    Recipe("say fine"),
    Recipe(""),
    Recipe("no-terminal"),
    Recipe("no-input"),
    Recipe("skip"),
    Recipe("say fine|skip"),
    Recipe("in-section skip"),
    Recipe("for-one-value skip"),
    Recipe("warn|fail-unheeded"),
    Recipe("child-crashes-unheeded"),
    Recipe("say-unended no newline"),
    Recipe("say-binary|say-much"),
    Recipe("say test cases: 1 ¦ 1 failed|say kernel.cc:3: FAILED:"),
    Recipe('say <OverallResult success="false" skips="0"/></TestCase>'),
    Recipe("fail", "[!mayfail]"),
    Recipe("say fine", "[!mayfail]"),
    Recipe("fail", "[!shouldfail]"),
    Recipe("throw", "[!shouldfail]"),
    Recipe("in-section fail", "[!shouldfail]"),
    Recipe("skip", "[!shouldfail]"),
    Recipe("fail", "[.]"),
    Recipe("say fine", "[.slow]"),
]
BAD = [
    Recipe("fail"),
    Recipe("fail-fatally"),
    Recipe("fail|skip"),
    Recipe("throw"),
    Recipe("throw-int"),
    Recipe("in-section fail"),
    Recipe("in-section segfault"),
    Recipe("for-one-value fail-fatally"),
    Recipe(f"fail|{PASSED}"),
    Recipe(f"fail|{PASSED}|exit 0"),
    Recipe(f"{PASSED}|exit-at-once 0"),
    Recipe("segfault"),
    Recipe("abort"),
    Recipe("exit 0"),
    Recipe("exit 4"),
    Recipe("exit 0", "[!mayfail]"),
    Recipe("segfault", "[!mayfail]"),
    Recipe("segfault", "[!shouldfail]"),
    Recipe("say fine", "[!shouldfail]", Trait.MUST_FAIL),
    Recipe("child-crashes", trait=Trait.CHILD_CRASHES),
    Recipe("crash-at-exit"),
    Recipe("fail-at-exit"),
]
# Several are patterns for others, where a test spec is written carelessly.
NAMES = [
    *[
        "load {}",
        "load {}4",
        "load {}*",
        "*{}",
        "*",
        "{} load",
        "load, {}",
        "load [{}]",
        "[{}]",
        "load [0, {}",
    ],
    *["a\\b;{}", "{}\\", "-1 {}", "--{}", "~{}", "~load {}", "exclude:{}", "{} padded ", 'say "{}"', '"{}"'],
    *[
        "#{}",
        "@{}",
        "Größe {}",
        "<{}> & co",
        "/{}",
        "adds - {}",
        "a long {} name " + "that goes on " * 9 + "and ends",
    ],
]


def generate(project: Project) -> None:
    prefix = Path(os.environ["CI_ORCH_TEST_TOOLS"]) / "conda"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lCatch2"]
    project.path = "unit"
    project.add_program("unit", "catch2.cc", *flags)
    taken = set()
    for number, recipe in enumerate(project.mix(GOOD, BAD)):
        word = project.word()
        name = project.random.choice(NAMES).format(word)
        name = f"{word}{number}" if name in taken or project.chance(0.2) else name
        steps = [step.replace("¦", "|") for step in recipe.steps.split("|") if step]
        project.write("unit.cases", "\t".join([name, f"[{word}]{recipe.tags}", *steps]))
        project.note(name, recipe.trait)
        taken.add(name)
    for flags in [["--order", "rand"], ["--success"], ["--warn", "NoAssertions"], ["--reporter", "compact"]]:
        project.args += flags * project.chance(0.08)
    if project.selection.in_args:
        # Unlike a name with a wildcard, this also selects hidden tests.
        project.args.append(f"{'~' * project.selection.negated}[{project.selection.word}]")


def judge(project: Project, name: str, code: int, report: str) -> str:
    """The outcome of the one test that a process ran."""
    totals = re.search(r"<OverallResultsCases [^>]*>", report)
    if "<FatalErrorCondition" in report or not totals:
        return "crash" if code < 0 else "unfinished"
    counts = ElementTree.fromstring(totals[0]).attrib
    words = {"failures": "fail", "expectedFailures": "xfail", "skips": "skip", "successes": "pass"}
    outcome = next(word for count, word in words.items() if counts[count] != "0")
    if code < 0 or (code != 0 and outcome != "fail"):
        project.note(name, Trait.PROCESS_FAILS)
    return outcome


def run(project: Project) -> Verdicts:
    """A process that dies ends the run, so each test also runs alone."""
    report, selection = project.root / "own.xml", project.selection
    spec = project.args[-1:] if selection.in_args else []
    if selection.word and not selection.in_args:
        spec = [f"~*{selection.word}*" if selection.negated else f"~[.]*{selection.word}*"]
    options = ["--warn", "NoAssertions"] * ("--warn" in project.args) + ["--allow-running-no-tests"]

    def start(*args: str) -> int:
        report.unlink(missing_ok=True)
        return project.run("./unit", *options, *args, "--reporter", "xml", "--out", report, NUMBER_TESTS="1")

    verdicts = Verdicts(start(*spec) != 0, [])
    start(*spec, "--list-tests")
    for test in ElementTree.parse(report).getroot().findall("TestCase"):
        name, tag = test.findtext("Name", ""), re.search(r"\[number\d+]", test.findtext("Tags", ""))
        code = start(tag[0] if tag else name)
        verdicts.tests.append((name, judge(project, name, code, report.read_text(errors="replace"))))
    return verdicts
