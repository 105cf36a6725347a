"""CTest, judged by the Test.xml that it writes for a dashboard."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from project import WORDS, Project, Trait, Verdicts


@dataclass
class Recipe:
    # Separated by `|`. Here and in the properties, `@` stands for a file that only this recipe's tests use.
    steps: str
    properties: dict[str, str] = field(default_factory=dict)
    trait: Trait | None = None
    # What the steps are arguments of, if not of the tool.
    command: tuple[str, ...] = ()


PASS, FAIL, SKIP = (f"{what}_REGULAR_EXPRESSION" for what in ["PASS", "FAIL", "SKIP"])
INVERTED = {"WILL_FAIL": "ON"}
IN_A_SHELL = ("sh", "-c", '"$0" "$@"; exit $?', "TOOL")


def fixture(set_up: str, user: str, clean_up: str, **of_set_up: str) -> list[Recipe]:
    # Listed backwards, so that only the properties give the order.
    return [
        Recipe(clean_up, {"FIXTURES_CLEANUP": "@"}),
        Recipe(user, {"FIXTURES_REQUIRED": "@"}),
        Recipe(set_up, {"FIXTURES_SETUP": "@", **of_set_up}),
    ]


# Each entry is one test, or several that belong together.
GOOD = [
    [Recipe("say fine")],
    [Recipe("no-terminal|no-input")],
    [Recipe("say-binary|say-much|say-unended done", {PASS: "done"})],
    [Recipe("say 1/1 Test #1: a ...***Failed    0.00 sec|say 0% tests passed, 1 tests failed out of 1")],
    [Recipe("child-crashes-unheeded")],
    [Recipe("say-in-colour ok", {PASS: "^ok!\n$"})],
    [Recipe("say 12 right|exit 3", {PASS: "nothing;[0-9]+ (right|good)"})],
    [Recipe("say-on-stderr one|say two", {PASS: "one.two"})],
    [Recipe("say a{2} \\d", {PASS: "a{2} .\\d"})],
    [Recipe("say fine", {FAIL: "^ine;Fine"})],
    [Recipe("say no device|exit 1", {SKIP: "no dev"})],
    [Recipe("say no device", {SKIP: "no dev", FAIL: "device", **INVERTED})],
    [Recipe("exit 42", {"SKIP_RETURN_CODE": "42"})],
    [Recipe("exit 42", {"SKIP_RETURN_CODE": "42", PASS: "never"})],
    [Recipe("fail", {"DISABLED": "ON"})],
    [Recipe("fail", INVERTED, Trait.MUST_FAIL)],
    [Recipe("say ERROR", {FAIL: "ERROR", **INVERTED}, Trait.MUST_FAIL)],
    [Recipe("has-variable A=1=2|has-variable B=", {"ENVIRONMENT": "A=0;A=1=2;B="})],
    [
        Recipe(
            "has-variable A=z:x:y!|lacks-variable TERM",
            {
                "ENVIRONMENT": "A=x",
                "ENVIRONMENT_MODIFICATION": "A=path_list_append:y;A=path_list_prepend:z;A=string_append:!;TERM=unset:",
            },
        )
    ],
    [Recipe("has-file CMakeLists.txt", {"WORKING_DIRECTORY": "SOURCE", "REQUIRED_FILES": "TOOL"})],
    [Recipe("has-file CTestTestfile.cmake")],
    [Recipe("say fine", {"PROCESSORS": "3", "COST": "5", "LABELS": "gpu"})],
    [Recipe("hold @", {"RESOURCE_LOCK": "@"})] * 3,
    [Recipe("hold @", {"RUN_SERIAL": "ON"}), Recipe("hold @")],
    [Recipe("hold @", {"PROCESSORS": "8"})] * 2,
    [Recipe("has-variable CTEST_RESOURCE_GROUP_0_GPUS=id:5,slots:2", {"RESOURCE_GROUPS": "gpus:2"})],
    [Recipe("make-file @"), Recipe("has-file @", {"DEPENDS": "PREVIOUS"})],
    fixture("make-file @", "has-file @", "remove-file @"),
    fixture("fail", "say fine", "say fine", DISABLED="ON"),
    [Recipe("every-other-try @", trait=Trait.RETRIED)],
]
BAD = [
    [Recipe("fail")],
    [Recipe("exit 77")],
    [Recipe("throw")],
    [Recipe("segfault")],
    [Recipe("abort", INVERTED)],
    [Recipe("say 1/1 Test #1: a ...   Passed    0.00 sec|say 100% tests passed|fail")],
    [Recipe("say done|segfault", {PASS: "done"})],
    [Recipe("exit 0", {PASS: "done"})],
    [Recipe("say done ERROR", {PASS: "done", FAIL: "ERROR"})],
    [Recipe("say-in-colour bad", {FAIL: "bad!"})],
    [Recipe("say-much|say-on-stderr ERROR|say-much", {FAIL: "ERROR"})],
    [Recipe("say fine", INVERTED, Trait.MUST_FAIL)],
    [Recipe("child-crashes", trait=Trait.CHILD_CRASHES)],
    [Recipe("segfault", INVERTED, Trait.CRASH_IS_EXPECTED, IN_A_SHELL)],
    [Recipe("crash-at-exit")],
    [Recipe("fail-at-exit")],
    [Recipe("hang", {"TIMEOUT": "0.3"})],
    [Recipe("say fine", {"REQUIRED_FILES": "@"})],
    [Recipe("say fine", command=("./not-built",))],
    [Recipe("fail"), Recipe("say fine", {"DEPENDS": "PREVIOUS"})],
    fixture("fail", "say fine", "say fine"),
    fixture("make-file @", "fail", "remove-file @"),
    fixture("say fine", "say fine", "fail"),
]
NAMES = [
    "{}",
    "{}",
    "a b {}",
    "{}.c/0",
    "{} (2)",
    "{}[1]",
    "{}+*?",
    "Größe {}",
    "-{}",
    'say "{}"',
    "<{}>&",
    "#{}, $x",
]


def quoted(text: str) -> str:
    return f"[==[{text}]==]"


def add_test(
    project: Project, folder: str, name: str, recipe: Recipe, words: dict[str, str], extra: str = ""
) -> None:
    def spelled(text: str) -> str:
        for word, meaning in words.items():
            text = text.replace(word, meaning)
        return quoted(text)

    command = [quoted(words.get(word, word)) for word in recipe.command or ["TOOL"]]
    command += map(spelled, recipe.steps.split("|"))
    project.write(
        f"{folder}/CMakeLists.txt", f"add_test(NAME {quoted(name)} {extra} COMMAND {' '.join(command)})"
    )
    for key, value in recipe.properties.items():
        line = f"set_tests_properties({quoted(name)} PROPERTIES {key} {spelled(value)})"
        project.write(f"{folder}/CMakeLists.txt", line)
    project.note(name, recipe.trait)


def generate(project: Project) -> None:
    words = {"TOOL": str(project.add_program("tool", "tool.cc")), "SOURCE": str(project.dir)}
    project.path = "build"
    project.write(
        "CMakeLists.txt", "cmake_minimum_required(VERSION 3.22)", "project(p NONE)", "enable_testing()"
    )
    for folder in ["one", "two"]:
        project.write("CMakeLists.txt", f"add_subdirectory({folder})")
        project.write(f"{folder}/CMakeLists.txt")
    project.args += ["-C", "Release"] * project.chance(0.2)
    options = {}
    for number, recipes in enumerate(project.mix(GOOD, BAD)):
        words["@"] = str(project.marks / f"mark{number}")
        for place, recipe in enumerate(recipes):
            name = project.random.choice(NAMES).format(f"{project.word()}{number}{'abc'[place]}")
            extra = f"CONFIGURATIONS {project.random.choice(['Debug', 'Release'])}" * project.chance(0.06)
            add_test(project, project.random.choice([".", "one", "two"]), name, recipe, words, extra)
            words["PREVIOUS"] = name
            if recipe.trait == Trait.RETRIED:
                options["--repeat"], project.retries = "until-pass:2", 1
            if "RESOURCE_GROUPS" in recipe.properties:
                options["--resource-spec-file"] = str(project.dir / "resources.json")
    project.args += [word for option in options.items() for word in option]
    resources = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "5", "slots": 2}]}]}
    project.write("resources.json", json.dumps(resources))

    if project.chance(0.2):
        twin = f"twin-{project.word()}"
        project.groups.append(twin)
        for folder, name in [("one", twin), ("two", twin), ("two", f"{twin} (2)")]:
            add_test(project, folder, name, Recipe("fail" if project.chance(0.2) else "say fine"), words)
    if project.chance(0.15):
        words["@"] = str(project.marks / "prepared")
        project.write("prepare", "#!/bin/sh", f"touch '{words['@']}'")
        (project.dir / "prepare").chmod(0o755)
        project.write(
            "build/CTestCustom.cmake", f"set(CTEST_CUSTOM_PRE_TEST {quoted(str(project.dir / 'prepare'))})"
        )
        add_test(project, ".", f"prepared-{project.word()}", Recipe("has-file @"), words)
        project.note("(set-up)", Trait.HOOK)
    if project.chance(0.1):
        project.write("build/CTestCustom.cmake", "set(CTEST_CUSTOM_TESTS_IGNORE ignored)")
        add_test(project, ".", "ignored", Recipe("fail"), words)
    project.args += own_filter(project) * project.selection.in_args
    if project.run("cmake", "-S", ".", "-B", "build"):
        raise RuntimeError("CMake refuses the project")


def own_filter(project: Project) -> list[str]:
    selection = project.selection
    # `-E` also leaves out fixtures, which every filter of ci-orch's pulls in as `-R` does.
    if selection.negated and not selection.in_args:
        return ["-R", "|".join(word for word in WORDS if word != selection.word)]
    return ["-E" if selection.negated else "-R", selection.word] if selection.word else []


def read_report(build: Path) -> list[tuple[str, str]]:
    """What `ctest -T Test` left in a build folder."""
    tag = (build / "Testing/TAG").read_text().splitlines()[0]
    tests = []
    for test in ElementTree.parse(build / "Testing" / tag / "Test.xml").getroot().findall("Testing/Test"):
        facts = {fact.get("name"): fact.findtext("Value", "") for fact in test.iter("NamedMeasurement")}
        ending, completion = facts.get("Exit Code", ""), facts["Completion Status"]
        if test.get("Status") == "passed":
            outcome = "pass"
        elif completion == "Disabled" or completion.startswith("SKIP_"):
            outcome = "skip"
        elif completion == "Fixture dependency failed":
            outcome = "not-run"
        elif test.get("Status") == "notrun" or ending in ("Failed", "Completed", ""):
            outcome = "fail"
        else:
            outcome = "timeout" if ending == "Timeout" else "crash"
        tests.append((test.findtext("Name", ""), outcome))
    return tests


def run(project: Project) -> Verdicts:
    selection = own_filter(project) * (not project.selection.in_args)
    code = project.run("ctest", "--test-dir", "build", "-T", "Test", "-j2", *project.args, *selection)
    return Verdicts(code != 0, read_report(project.dir / "build"))
