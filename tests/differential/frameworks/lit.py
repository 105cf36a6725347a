"""lit, judged by its JSON report."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from frameworks import gtest
from project import Project, Trait, Verdicts


@dataclass
class Recipe:
    # Separated by ` / `. `%mark` is a file that only this test uses.
    lines: str
    trait: Trait | None = None


GOOD = [
    Recipe("RUN: %tool 'say fine'"),
    Recipe("RUN: %tool no-terminal no-input"),
    Recipe("RUN: %tool 'say-in-colour ok' | grep -x 'ok!'"),
    Recipe("RUN: %tool say-binary say-much"),
    Recipe("RUN: %tool 'say FAIL: p :: other.test (1 of 1)' 'say Failed Tests (1):'"),
    Recipe("RUN: %tool 'has-variable FROM_CONFIG=1' 'lacks-variable NOT_PASSED_ON'"),
    Recipe("RUN: %tool 'make-file %t' / RUN: %tool \\ / RUN: 'remove-file %t' 'has-file %s'"),
    Recipe("RUN: env A=1 %tool 'has-variable A=1'"),
    Recipe("RUN: %tool fail || %tool 'say fine'"),
    Recipe("RUN: not %tool fail"),
    Recipe("RUN: not --crash %tool segfault"),
    Recipe("RUN: %tool child-crashes-unheeded"),
    Recipe("RUN: %tool %if gpu %{ no-input %} %else %{ fail %}"),
    Recipe("DEFINE: %{step} = fail / REDEFINE: %{step} = no-input / RUN: %tool %{step}"),
    Recipe("RUN: %tool / END. / RUN: %tool fail"),
    Recipe("REQUIRES: gpu && !fpga / RUN: %tool"),
    Recipe("REQUIRES: fpga / RUN: %tool fail"),
    Recipe("REQUIRES: from-param / RUN: %tool"),
    Recipe("UNSUPPORTED: {{g.u}} / RUN: %tool segfault"),
    Recipe("XFAIL: * / RUN: %tool fail"),
    Recipe("XFAIL: gpu / RUN: %tool abort"),
    Recipe("XFAIL: fpga / RUN: %tool"),
    Recipe("ALLOW_RETRIES: 1 / RUN: %tool 'every-other-try %mark'"),
    Recipe("ALLOW_RETRIES: 2 / RUN: %tool"),
]
BAD = [
    Recipe("RUN: %tool fail"),
    Recipe("RUN: %tool / RUN: %tool 'exit 77' / RUN: %tool"),
    Recipe("RUN: %tool fail | cat"),
    Recipe("RUN: not %tool"),
    Recipe("RUN: not --crash %tool"),
    Recipe("RUN: no-such-program"),
    Recipe("RUN: %tool 'unended"),
    Recipe("RUN: %tool 'say PASS: p :: a.test (1 of 1)' 'say   Passed: 1 (100.00%%)' fail"),
    Recipe("RUN: %tool say-binary fail"),
    Recipe("RUN: %tool fail-at-exit"),
    Recipe("It has no command."),
    Recipe("REQUIRES: gpu && / RUN: %tool"),
    Recipe("XFAIL: * / RUN: %tool"),
    Recipe("ALLOW_RETRIES: 1 / RUN: %tool fail"),
    Recipe("RUN: %tool segfault", Trait.CHILD_CRASHES),
    Recipe("RUN: %tool throw", Trait.CHILD_CRASHES),
    Recipe("RUN: %tool child-crashes", Trait.CHILD_CRASHES),
    Recipe("RUN: %tool crash-at-exit", Trait.CHILD_CRASHES),
    Recipe("XFAIL: * / RUN: %tool segfault", Trait.CRASH_IS_EXPECTED),
]
# A shard that dies leaves lit no verdict on any of its cases, so there would be nothing to compare.
UNIT_GOOD = [gtest.Recipe(steps) for steps in ["say fine", "no-terminal", "skip", "dies"]]
UNIT_BAD = [gtest.Recipe(steps) for steps in ["fail", "throw", "say [       OK ] {name} (0 ms)|fail"]]
UNIT_BAD.append(gtest.Recipe("fail-at-exit", trait=Trait.PROCESS_FAILS))
NAMES = ["{}", "{}", "a+b,{}", "{}.c", "größe-{}", "-{}", "{}=1", "@{}"]
# These only go to tests that do not use their own paths, which lit does not quote.
NAMES_TO_QUOTE = ["a b {}", "{}[1]", "{}*", "a :: {}", "it's {}"]
FOLDERS = {
    "": "",
    "plain/deep/": "",
    "local/": "config.available_features.add('fpga')",
    "unsupported/": "config.unsupported = True",
    "retried/": "config.test_retry_attempts = 1",
    "serial/": "config.parallelism_group = 'one'",
}
CODES = {"PASS": "pass", "FLAKYPASS": "flaky", "XFAIL": "xfail", "XPASS": "xpass", "UNSUPPORTED": "skip"}
CODES |= {"FAIL": "fail", "UNRESOLVED": "fail", "TIMEOUT": "timeout"}


def add_unit_tests(project: Project) -> None:
    """A nested suite in lit's GoogleTest format. lit's filter sees only the programs' names."""
    project.write(
        "tests/unit/lit.cfg.py",
        "import lit.formats",
        "config.name = 'unit'",
        "config.test_format = lit.formats.GoogleTest('bin', 'Tests')",
    )
    program = f"bin/{project.word()}Tests"
    gtest.add_program(project, f"tests/unit/{program}")
    for number, recipe in enumerate(project.mix(UNIT_GOOD, UNIT_BAD)):
        suite = project.random.choice(["Queue", "Image", "Sizes/Valued"])
        name = project.random.choice(["Opens", "Opens", "DISABLED_Opens"]) + str(number)
        line = f"test\t{suite}\t{name}"
        if "/" in suite:
            name, line = f"Copies/of{number}", f"value\tof{number}\t*"
        project.write(f"tests/unit/{program}.cases", line)
        gtest.describe(project, f"tests/unit/{program}", recipe, suite, name, "")
        project.note(f"{program}/{suite}/{name}", recipe.trait)


def generate(project: Project) -> None:
    project.path = "tests"
    # Debian keeps LLVM's `not` off the PATH.
    llvm = max(Path("/usr/lib").glob("*/bin/not")).parent
    project.write(
        "tests/lit.cfg.py",
        "import lit.formats",
        "config.name = 'p'",
        "config.suffixes = ['.test']",
        "config.excludes = ['Inputs']",
        "config.test_format = lit.formats.ShTest()",
        f"config.test_exec_root = {str(project.marks / 'lit')!r}",
        "config.available_features.update(['gpu', lit_config.params.get('feature', 'none')])",
        "config.environment['FROM_CONFIG'] = '1'",
        f"config.environment['PATH'] += ':{llvm}'",
        f"config.substitutions.append(('%tool', {str(project.add_program('tool', 'tool.cc'))!r}))",
        "lit_config.parallelism_groups['one'] = 1",
    )
    project.write("tests/Inputs/half-wide.test", "RUN: false")
    has_unit_tests = project.chance(0.25)
    if has_unit_tests:
        add_unit_tests(project)
    for number, recipe in enumerate(project.mix(GOOD, GOOD if has_unit_tests else BAD)):
        folder = project.random.choice(["", "", "", *FOLDERS])
        names = NAMES + NAMES_TO_QUOTE * (not re.search(r"%[st]\b", recipe.lines))
        name = folder + project.random.choice(names).format(f"{project.word()}{number}") + ".test"
        lines = recipe.lines.replace("%mark", str(project.marks / f"mark{number}")).split(" / ")
        lines += [f"RUN: %tool 'hold {project.marks}/serial'"] * (
            folder == "serial/" and lines[-1].startswith("RUN")
        )
        project.write(f"tests/{name}", *lines)
        project.note(name, None if folder == "unsupported/" else recipe.trait)
        if FOLDERS[folder]:
            project.write(f"tests/{folder}lit.local.cfg", FOLDERS[folder])
    if project.chance(0.04):
        project.write("tests/lit.cfg.py", "lit_config.error('no compiler')")
        project.traits_of_all.add(Trait.PROCESS_FAILS)
    project.args += ["--param", "feature=from-param"] * project.chance(0.5) + ["-v"] * project.chance(0.2)
    project.args += own_filter(project) * project.selection.in_args


def own_filter(project: Project) -> list[str]:
    selection = project.selection
    return ["--filter-out" if selection.negated else "--filter", selection.word] if selection.word else []


def read_report(report: Path) -> list[tuple[str, str]]:
    tests = json.loads(report.read_bytes())["tests"]
    return [(test["name"].split(" :: ", 1)[1], CODES[test["code"]]) for test in tests]


def run(project: Project) -> Verdicts:
    report, junit = project.root / "own.json", project.root / "own.xml"
    selection = own_filter(project) * (not project.selection.in_args)
    code = project.run(
        "lit", "-j2", "tests", "-o", report, "--xunit-xml-output", junit, *project.args, *selection
    )
    # The filter left nothing.
    if code == 2 and not report.exists():
        return Verdicts(True, [])
    # A shard that fails outside its cases is listed under its numbers. It is no test, and the run is red.
    tests = [test for test in read_report(report) if not re.search(r"Tests/\d+/\d+$", test[0])]
    # Only this report has the cases that GoogleTest skipped.
    for case in ElementTree.parse(junit).getroot().findall("testsuite[@name='unit']/testcase[skipped]"):
        if not re.search(r"Tests/\d+$", case.attrib["classname"]):
            tests.append((f"{case.attrib['classname'].removeprefix('unit.')}/{case.attrib['name']}", "skip"))
    return Verdicts(code != 0, tests)
