"""Each place where users' text leaves muster keeps it on one line, with nothing that a terminal acts on."""

import json
import logging
import sys

import pytest

from muster.admission.review import Verdict
from muster.cli.tables import console, table
from muster.server import JsonLines
from muster.text import printable, printable_json
from tests.unit.test_commands import EXAMPLE, muster

TEXT = "a\nb\r\x1b[2J\x7f\x85\x9b\u2028\u202e\U000e0041[red]:smile:é漢"
SHOWN = r"a\nb\r\x1b[2J\x7f\x85\x9b\u2028\u202e\U000e0041[red]:smile:é漢"


def test_only_what_cannot_be_printed_is_escaped_and_only_once():
    assert printable(TEXT) == printable(SHOWN) == SHOWN


def test_json_keeps_its_value():
    document = printable_json(json.dumps({TEXT: [TEXT]}, ensure_ascii=False, indent=1))
    assert json.loads(document) == {TEXT: [TEXT]} and document.replace("\n", "").isprintable()


def test_a_row_is_one_line_in_a_pipe(capsys):
    console().print(table(["NAME"], [[TEXT * 100]]))
    assert capsys.readouterr().out.splitlines()[1:] == [SHOWN * 100]


def test_a_log_record_is_one_line():
    try:
        raise ValueError(TEXT)
    except ValueError:
        record = logging.LogRecord("muster", logging.ERROR, "", 0, "pod %s", (TEXT,), sys.exc_info())
    line = JsonLines().format(record)
    assert line.isprintable() and json.loads(line)["message"] == f"pod {TEXT}"


def test_the_webhooks_refusal_and_warnings():
    response = json.loads(Verdict(refusal=TEXT, warnings=[TEXT]).encode("uid"))["response"]
    assert (response["status"]["message"], response["warnings"]) == (SHOWN, [f"muster: {SHOWN}"])


@pytest.mark.parametrize("command", [["check"], ["import", "kueue"], ["import", "volcano"]])
def test_an_error_is_one_line(command):
    assert muster(*command, TEXT).stderr.startswith(f"muster: cannot read {SHOWN}: ")


def test_a_simulated_jobs_name():
    job = {"name": TEXT.replace("\U000e0041", ""), "queue": "none", "resources": {"cpu": 1}}
    workload = json.dumps({"nodes": [{"resources": {"cpu": 1}}], "jobs": [job]})
    result = muster("simulate", EXAMPLE / "queues.yaml", "-", stdin=workload)
    assert r"a\nb\r\x1b[2J" in result.output and result.output.replace("\n", "").isprintable()
