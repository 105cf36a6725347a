"""pytest, judged by the reports that it hands to its plugins."""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

from project import HERE, Project, Trait, Verdicts


@dataclass
class Recipe:
    # `MARK` is a file that only this test uses.
    body: str
    marker: str = ""
    fixture: str = ""
    trait: Trait | None = None


SHARED_TEAR_DOWN = "a shared fixture finds a leak"
CONFTEST = f"""
import pytest

@pytest.fixture
def broken_set_up():
    raise RuntimeError("no device")

@pytest.fixture
def broken_tear_down():
    yield
    raise RuntimeError("busy")

@pytest.fixture
def skipping():
    pytest.skip("no device")

@pytest.fixture(params=["a", "b c"])
def device(request):
    return request.param

def pool():
    live = []
    yield live
    if live:
        raise RuntimeError({SHARED_TEAR_DOWN!r})

module_pool = pytest.fixture(pool, scope="module", name="module_pool")
session_pool = pytest.fixture(pool, scope="session", name="session_pool")
"""
IMPORTS = "import atexit, ctypes, logging, os, subprocess, sys, unittest, warnings\nimport pytest\n"
EVERY_OTHER_TRY = (
    "os.remove(MARK) if os.path.exists(MARK) else open(MARK, 'w').close() or pytest.fail('busy')"
)
CHILD_CRASHES = "subprocess.run([sys.executable, '-Sc', 'import ctypes; ctypes.string_at(0)'], check={})"
GOOD = [
    Recipe("print('fine')"),
    Recipe("assert not any(map(os.isatty, [0, 1, 2])) and not sys.stdout.isatty()"),
    Recipe("with pytest.raises(OSError):\n    sys.stdin.read()"),
    Recipe("print('a'); assert capsys.readouterr().out == 'a\\n'", fixture="capsys"),
    Recipe("os.system('echo a'); assert capfd.readouterr().out == 'a\\n'", fixture="capfd"),
    Recipe("logging.warning('a'); assert caplog.messages == ['a']", fixture="caplog"),
    Recipe("os.write(1, b'\\xff\\x1b[31m' + b'x' * 200_000)"),
    Recipe(
        "with capfd.disabled():\n    print('FAILED test_a.py::test_a\\n== 1 failed in 0.1s ==')",
        fixture="capfd",
    ),
    Recipe("monkeypatch.chdir(tmp_path)", fixture="monkeypatch, tmp_path"),
    Recipe("assert device", fixture="device"),
    Recipe("assert session_pool is not module_pool", fixture="session_pool, module_pool"),
    Recipe(CHILD_CRASHES.format(False)),
    Recipe("pytest.skip('no device')"),
    Recipe("pytest.importorskip('no_such_module')"),
    Recipe("assert False", fixture="skipping"),
    Recipe("assert False", "skipif(True, reason='no device')"),
    Recipe("assert False", "parametrize('nothing', [])", "nothing"),
    Recipe("assert False", "xfail"),
    Recipe("assert False", "xfail(strict=True, raises=AssertionError)"),
    Recipe("os.abort()", "xfail(run=False)"),
    Recipe("pass", "xfail(strict=False)"),
    Recipe("pass", "xfail", "broken_set_up"),
    Recipe("pytest.xfail('known')"),
    Recipe("with subtests.test('a'):\n    pytest.skip('no device')", fixture="subtests"),
    Recipe(EVERY_OTHER_TRY, "flaky(reruns=1)"),
    Recipe("pass", "flaky(reruns=2)"),
]
BAD = [
    Recipe("assert 1 + 1 == 3"),
    Recipe("raise RuntimeError('no device')"),
    Recipe("sys.exit(0)"),
    Recipe("assert device == 'a'", fixture="device"),
    Recipe("pass", fixture="broken_set_up"),
    Recipe("pass", fixture="broken_tear_down"),
    Recipe("pytest.skip('no device')", fixture="broken_tear_down"),
    Recipe("pass", fixture="no_such_fixture"),
    Recipe("input()"),
    Recipe("warnings.warn('old')", "filterwarnings('error')"),
    Recipe("with capfd.disabled():\n    print('== 1 passed in 0.1s ==')\nassert False", fixture="capfd"),
    Recipe("with subtests.test('a'):\n    assert False", fixture="subtests"),
    Recipe("pass", "xfail(strict=True)"),
    Recipe("raise KeyError", "xfail(raises=OSError)"),
    Recipe("assert False", "flaky(reruns=1)"),
    Recipe("ctypes.string_at(0)"),
    Recipe("ctypes.string_at(0)", "xfail"),
    Recipe("os.abort()"),
    Recipe("os._exit(0)"),
    Recipe("pytest.exit('enough', returncode=0)"),
    Recipe(CHILD_CRASHES.format(True), trait=Trait.CHILD_CRASHES),
    Recipe("module_pool.append(1)", fixture="module_pool", trait=Trait.PROCESS_FAILS),
    Recipe("session_pool.append(1)", fixture="session_pool", trait=Trait.PROCESS_FAILS),
    Recipe("atexit.register(ctypes.string_at, 0)", trait=Trait.PROCESS_FAILS),
    Recipe("atexit.register(os._exit, 3)", trait=Trait.PROCESS_FAILS),
]
IDS = ["a b", "a::b", "a]b[", "größe", "a\nb", "-k", "a/b.py", "", "@a", "#a", '"a"', "a" * 300]
MODULES = ["test_a.py", "test_a.py", "test_b c.py", "deep/test_d.py"]
UNITTEST = """
class Old_{word}(unittest.TestCase):
    def test_passes(self): pass
    @unittest.skip("no device")
    def test_skips(self): self.fail()
    @unittest.expectedFailure
    def test_known(self): {known}
    def test_parts(self):
        for n in range(3):
            with self.subTest(n=n): self.assertLess(n, {limit})
"""
# Each process numbers these cases in another order, unless it has the same hash seed.
OVER_A_SET = """
@pytest.mark.parametrize("case", [(name,) for name in {{"f16", "f32", "i8", "i16", "u8"}}])
def test_set_{word}(case):
    if case == ("f16",): pytest.{ending}("f16")
"""
BROKEN_ENDS = ["session.exitstatus = 1", "raise RuntimeError('no report')"]


def add_test(project: Project, number: int, recipe: Recipe) -> None:
    module, function = project.random.choice(MODULES), f"test_{project.word()}{number}"
    markers, arguments, suffix = (
        [recipe.marker] * bool(recipe.marker),
        [recipe.fixture] * bool(recipe.fixture),
        "",
    )
    if not recipe.trait and project.chance(0.4):
        # Two tests with one body would share its mark.
        ids = project.random.sample(IDS, 1 if "MARK" in recipe.body else 2)
        markers.append(f"parametrize('value', {ids!r})")
        arguments.append("value")
    in_class = project.chance(0.25)
    body = recipe.body.replace("MARK", repr(str(project.marks / f"mark{number}")))
    text = "".join(f"@pytest.mark.{marker}\n" for marker in markers)
    text += (
        f"def {function}({', '.join(['self'] * in_class + arguments)}):\n{textwrap.indent(body, '    ')}\n"
    )
    if in_class:
        text, suffix = f"class TestGroup{number}:\n{textwrap.indent(text, '    ')}", f"::TestGroup{number}"
    project.write(f"tests/{module}", text)
    project.note(f"tests/{module}{suffix}::{function}", recipe.trait)


def generate(project: Project) -> None:
    project.path = "tests"
    options = ["--capture=sys", "--import-mode=importlib", "-q", "-v", "--tb=no", "--doctest-modules"]
    project.write(
        "pytest.ini", "[pytest]", f"addopts = {project.random.choice(options) * project.chance(0.4)}"
    )
    project.write("tests/conftest.py", CONFTEST)
    for module in sorted(set(MODULES)):
        project.write(f"tests/{module}", f'""">>> 1 + 1\n2\n"""\n{IMPORTS}')
    for number, recipe in enumerate(project.mix(GOOD, BAD)):
        add_test(project, number, recipe)
    if project.chance(0.2):
        known, limit = "pass" if project.chance(0.15) else "self.fail()", 2 if project.chance(0.15) else 3
        project.write("tests/test_a.py", UNITTEST.format(word=project.word(), known=known, limit=limit))
    if project.chance(0.2):
        word, ending = project.word(), project.random.choice(["skip", "xfail", "fail"])
        project.write("tests/test_a.py", OVER_A_SET.format(word=word, ending=ending))
        project.groups.append(f"tests/test_a.py::test_set_{word}")
    if project.chance(0.1):
        project.write(
            "tests/test_broken.py", project.random.choice(["import no_such_module", "def broken(:"])
        )
    # pytest counts a module that skips whatever the selection, since it cannot know what is in it.
    if project.chance(0.15) and not project.selection.word:
        project.write(
            "tests/test_skipped.py", "import pytest", "pytest.skip('no device', allow_module_level=True)"
        )
    if project.chance(0.05):
        ending = project.random.choice(BROKEN_ENDS)
        project.write("tests/conftest.py", "ran = []", "def pytest_runtest_setup(): ran.append(1)")
        project.write("tests/conftest.py", "def pytest_sessionfinish(session):", f"    if ran: {ending}")
        project.traits_of_all.add(Trait.PROCESS_FAILS)
    project.args += own_filter(project) * project.selection.in_args


def own_filter(project: Project) -> list[str]:
    selection = project.selection
    return ["-k", "not " * selection.negated + selection.word] if selection.word else []


def judge(reports: list[dict[str, str]]) -> str:
    """One test's outcome. pytest counts a shared fixture's tear-down for whichever test came last."""
    if not any(report["when"] in ("teardown", "collect") for report in reports):
        return "unfinished"
    reports = [report for report in reports if SHARED_TEAR_DOWN not in report["text"]]
    words = [report["word"] for report in reports]
    failures = [report["text"] for report in reports if report["word"] in ("failed", "error")]
    if failures:
        return "xpass" if failures[0].startswith(("[XPASS(strict)]", "Unexpected success")) else "fail"
    last = next(word for word in reversed(words) if word in ("passed", "xpassed", "xfailed", "skipped"))
    return {"xfailed": "xfail", "skipped": "skip"}.get(last, "flaky" if "rerun" in words else "pass")


def read_report(log: Path) -> list[tuple[str, str]]:
    reports: dict[str, list[dict[str, str]]] = {}
    for report in map(json.loads, log.read_text().splitlines()):
        reports.setdefault(report["name"], []).append(report)
    return [(name, judge(own)) for name, own in reports.items()]


def run(project: Project) -> Verdicts:
    """Where a test ends the process, another goes on with the rest."""
    log = project.root / "own.jsonl"
    log.touch()
    argv = ["pytest", "tests", "-p", "report_log", "--continue-on-collection-errors", *own_filter(project)]
    variables = {"REPORT_LOG": str(log), "PYTHONPATH": str(HERE / "programs"), "PYTHONHASHSEED": "7"}
    codes: list[int] = []
    outcomes: dict[str, str] = {}
    while True:
        codes.append(project.run(*argv, **variables))
        new = {name: outcome for name, outcome in read_report(log) if name not in outcomes}
        ended_by = [name for name, outcome in new.items() if outcome == "unfinished"]
        outcomes |= new | {name: "crash" for name in ended_by if codes[-1] < 0}
        if not ended_by:
            return Verdicts(codes[0] != 0 or SHARED_TEAR_DOWN in log.read_text(), list(outcomes.items()))
