"""What the second release added to the stored formats means the same to the current code."""

import msgspec
import pytest

from muster.core.values.actions import NewPlaceholder
from muster.core.values.causes import Code
from muster.core.values.model import Key
from muster.dialects.queue_file.parse import parse_queue_file
from muster.kube import objects as k8s
from muster.reconciler import placeholders, records
from muster.reconciler.usage import reports
from muster.reconciler.usage.day_book import DayBook
from muster.simulator.engine import Simulation
from muster.simulator.snapshot import parse_snapshot
from muster.views.usage import summary
from tests.released.goldens import assert_contains, marks_of, opened
from tests.released.reading import as_json, as_the_reconciler_sees, assert_has
from tests.released.release import SECOND


def load(name):
    return SECOND.load(f"additions/{name}")


QUEUE_FILE = SECOND.text("additions/queue-file")


@pytest.fixture(scope="module")
async def seen(tmp_path_factory):
    pods = [load(name) for name in ("released-pod", "ordered-pod", "operators-pod")]
    return await as_the_reconciler_sees(tmp_path_factory.mktemp("added"), QUEUE_FILE, load("history"), pods=pods)


def pod_named(snapshot, name):
    return next(each for each in snapshot.pods if each.name == name)


async def test_a_released_pod_has_its_run_and_its_flavor(seen):
    run = {"started": 1798627082.8817196, "limit": 7200, "estimate": 7200, "passed": []}
    assert_has(pod_named(seen, "timed"), run=run, flavor="fast", gated=False, node="fast")


async def test_an_ordered_pod_is_held_moved_and_raised(seen):
    member = {"owner": {"queue": "root.team"}, "hold": {"code": Code.ON_HOLD}, "is_ordered": True}
    assert_has(pod_named(seen, "ordered"), priority=7, member=member)


async def test_a_pod_from_an_operators_stamped_template_is_in_its_gang(seen):
    spec = {"groups": [{"name": "members", "minimum": 3}], "resources": {"cpu": 3000}}
    assert_has(pod_named(seen, "train-0").member, owner={"queue": "root.team"}, gang="train-b15f23", spec=spec)


async def test_the_run_history_is_read_and_written_back_whole(seen):
    assert seen.history.runs["user:ann"] == seen.history.runs["queue:root.main"] == (1,)
    assert_contains(opened(load("history")["data"]), opened(records.history_object(seen.history)["data"]))


def test_a_shared_placeholder_holds_each_of_its_seats_and_is_written_the_same():
    golden = load("shared-placeholder")
    seats = placeholders.read_all(msgspec.convert(golden, k8s.Pod))
    assert [each.name for each in seats] == [f"{golden['metadata']['name']}#{number}" for number in range(3)]
    for each in seats:
        assert_has(each, gang=("team", "shared"), node="spare", shape={"request": {"cpu": 1000, "pods": 1}})
    first, *others = (NewPlaceholder(s.name, s.group, s.shape, s.node, 0, s.deadline, {}, "") for s in seats)
    built = as_json(placeholders.build(Key("team", "shared"), [first, *others], "pause", 0, ()))
    assert_contains(marks_of(golden), marks_of(built))
    assert built["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "3"}


def test_records_have_the_reservation_the_expected_start_and_the_past_usage():
    main = records.queue_record(load("queue-records")["root.main"])
    assert_has(main, reservations=[{"namespace": "team", "gang": "wide", "pod": "", "flavors": ["fast"]}])
    past = {each.user: each for each in main.past}
    assert past.keys() == {"", "admin", "ann", "bob"} and past["ann"].average["cpu@fast"] > 0
    assert past["admin"].using == {"cpu": 5000, "pods": 4, "cpu@fast": 2000, "pods@fast": 1}
    _, wide = records.gang_record(load("gang-records")["wide"])
    assert_has(wide, expected_start={"at": 1798634283, "basis": "Limits"}, cause={"code": Code.NO_ROOM})


def reports_in(namespace):
    return [each for each in load("usage-reports") if each["metadata"]["namespace"] == namespace]


@pytest.mark.parametrize("namespace", ["muster-system", "team"])
def test_usage_reports_give_the_hours_that_the_release_printed(namespace):
    sheets = [each for found in reports_in(namespace) for each in reports.sheets_in(found)]
    rows = summary(sheets, "user", None, max(sheet.as_of for _, sheet in sheets))
    found, printed = {row["user"]: row for row in rows if row["resource"] == "cpu"}, load("usage")
    assert found["ann"] == printed["ann"]
    assert printed["bob"]["preemptedHours"] > printed["bob"]["hours"]  # The release was wrong there.
    assert found["bob"] == printed["bob"] | {"preemptedHours": printed["bob"]["hours"]}


def test_a_new_leader_counts_on_in_the_releases_sheets_and_writes_them_back_whole():
    assert len(reports_in("muster-system")) == 4
    for found in reports_in("muster-system"):
        ((day, sheet),), number = reports.sheets_in(found), reports.sheet_number(found)
        book = DayBook(day, {number: sheet})
        written = reports.report(day, book.sheet(number, sheet.as_of))
        assert_contains(opened(found["status"]), opened(written["status"]))
        assert written["metadata"]["labels"] == found["metadata"]["labels"]
        assert book.entry(sheet.rows[0].submitter, "a new resource").sheet == number


def test_the_snapshots_work_goes_on_with_its_limit_its_hold_and_its_shared_seats():
    snapshot = parse_snapshot(SECOND.text("additions/snapshot"))
    simulation = Simulation(parse_queue_file(QUEUE_FILE).tree, snapshot)
    simulation.run(3 * 3600)
    running = {pod.name for pod in simulation.pods.values() if pod.node and not pod.outcome}
    assert running >= {"shared-0", "shared-1", "shared-2", "wide-0", "wide-1"} and not running & {"timed", "ordered"}
