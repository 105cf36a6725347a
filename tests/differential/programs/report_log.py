"""A pytest plugin that only listens: it writes pytest's own word on each report to $REPORT_LOG, as it comes.

pytest's other reports are written at the end, so a crash loses them. Tests that the log has already are left out.
"""

import json
import os
from pathlib import Path
from typing import Any

LOG = Path(os.environ["REPORT_LOG"])
configs: list[Any] = []


def write(name: str, when: str, word: str, text: str = "") -> None:
    # pytest-xdist's workers send their reports to the first process.
    if not hasattr(configs[0], "workerinput"):
        with LOG.open("a") as log:
            print(json.dumps({"name": name, "when": when, "word": word, "text": text}), file=log)


def pytest_configure(config: Any) -> None:
    configs.append(config)


def pytest_collection_modifyitems(items: list[Any]) -> None:
    begun = {json.loads(line)["name"] for line in LOG.read_text().splitlines()}
    items[:] = [item for item in items if item.nodeid not in begun]


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        write(report.nodeid, "collect", report.outcome)


def pytest_runtest_logstart(nodeid: str) -> None:
    write(nodeid, "start", "")


def pytest_runtest_logreport(report: Any) -> None:
    word = configs[0].hook.pytest_report_teststatus(report=report, config=configs[0])[0]
    write(report.nodeid, report.when, word, report.longreprtext)
