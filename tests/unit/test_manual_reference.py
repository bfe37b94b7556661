"""The pages in docs/reference have every name that the code has, and no other."""

import json
import re

import pytest

from muster import names
from muster.core.values.events import EventReason
from muster.core.values.explanation import Explanation
from muster.dialects import unhonoured
from muster.dialects.queue_file.parse import parse_queue_file
from muster.dialects.queue_file.reader import Reader
from muster.doctor import checks
from muster.views.explain import as_json
from tests.generate_reference import PAGES, ROOT, commands, generated

SOURCE = ROOT / "webhook/muster"
PEERS = "|".join(map(re.escape, (*unhonoured._PEERS_KEYS, "scheduling.k8s.io")))
# What the parser calls each mapping of the example, and the heading of its table.
SECTIONS = {
    "the file": "The top level",
    "a partition": "The partition",
    "preemption": "The preemption switches",
    "queue root": "A queue",
    "resources": "Resources",
    "a limit": "A limit",
    "a budget of root.research": "A budget",
    "a placement rule": "A placement rule",
    "a filter": "A filter",
    "a flavor": "A flavor",
    "a booking": "A booking",
}


def page(name):
    return (ROOT / f"docs/reference/{name}.md").read_text()


def column(name, heading, number=1):
    """Returns the names in one column of the tables between a heading and the next."""
    section = page(name).split(f"# {heading}\n")[1].partition("\n#")[0].rpartition("<!-- END -->")[2]
    cells = (line.split("|")[number] for line in section.splitlines() if line.startswith("|"))
    return {word for cell in cells for word in re.findall("`(.+?)`", cell)}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_page_is_up_to_date(path):
    assert path.read_text() == generated(path), "run `make reference`"


def test_every_command_has_a_section():
    assert re.findall(r"^## muster (.+)\n\n<!-- BEGIN command \1,", page("commands"), re.MULTILINE) == list(commands())


def test_the_fields_of_explain_and_the_checks_of_doctor_are_listed():
    assert column("commands", "muster explain", 2) == set(as_json(Explanation("job/train", "waits")))
    assert column("commands", "The checks") == {*checks._CHECKS, "opting-in"}


def test_every_value_in_the_charts_schema_is_listed():
    schema = json.loads((ROOT / "manifests/values.schema.json").read_text())["properties"]
    del schema["global"]  # Helm passes it to every subchart.
    known = {f"{key}.{inner}".strip(".") for key, value in schema.items() for inner in value.get("properties", [""])}
    assert set(re.findall(r"^\| `(.+?)`", page("settings"), re.MULTILINE)) == known


def test_musters_own_markers_are_listed():
    assert set(re.findall(r"`(muster\.sh/[a-z-]+)`", page("markers"))) == unhonoured._OWN_KEYS - {names.API_VERSION}
    assert column("markers", "Markers that you set") == set(unhonoured.FOR_USERS)


def test_the_markers_of_other_schedulers_are_listed():
    accepted = {f"{prefix}/{name}" for prefix, known in unhonoured._PEERS_KEYS.items() for name in known.split()}
    without_a_warning = {"scheduling.k8s.io/group-name", "pod-group-name"}  # muster warns of no key with their prefix.
    assert accepted <= set(re.findall(rf"`((?:{PEERS})/[\w.-]+)`", page("markers")))
    assert column("markers", "Markers of other schedulers") <= accepted | without_a_warning


def test_the_keys_of_the_queue_file_are_listed(monkeypatch):
    allowed, read = {}, Reader.mapping

    def record(reader, node, what, keys=None):
        allowed[what] = keys
        return read(reader, node, what, keys)

    monkeypatch.setattr(Reader, "mapping", record)
    example = re.search(r"```yaml\n(.*?)```", page("queue-file"), re.DOTALL)[1]
    assert parse_queue_file(example).findings == ()
    assert {what for what, keys in allowed.items() if keys} == {*SECTIONS, "queue root.research", "childtemplate"}
    for what, heading in SECTIONS.items():
        assert column("queue-file", heading) == set(allowed[what]), heading


def test_every_event_is_in_the_table_and_is_written_somewhere():
    used = set()
    for path in SOURCE.rglob("*.py"):
        text = path.read_text()
        used |= {EventReason[name] for name in re.findall(r"EventReason\.([A-Z_]+)", text)}
        used |= set(re.findall(r'\b(?:Announce|Event|announce|LogEntry)\([^"\n]*?, "([A-Z]\w+)"', text))
    assert used == set(EventReason)
