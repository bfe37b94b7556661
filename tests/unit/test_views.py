"""What the commands and the page make of records, pods, Events and the Lease."""

import msgspec
import pytest

from muster.core.values.resources import parse_amount, show, show_amount, show_roughly
from muster.dashboard.contents import Contents
from muster.dashboard.search import Search
from muster.dashboard.selection import Query, jobs_page, queues_page
from muster.kube.client import ApiError
from muster.reconciler.usage.reports import DAY, Sheet, Submitter
from muster.reconciler.usage.reports import Row as Used
from muster.views.freshness import judge_lease
from muster.views.lookup import CannotDo
from muster.views.preemptions import Event, preemptions_of
from muster.views.queues import flags, named
from muster.views.records import bars
from muster.views.rights import role_to_ask_for
from muster.views.usage import by_day
from muster.views.work import Row

GPU = "nvidia.com/gpu"


def queue(path, **fields):
    empty = {"used": {}, "max": {}, "guaranteed": {}, "applications": 0, "maxApplications": 0, "draining": False}
    return {"path": path, **empty, **fields}


@pytest.mark.parametrize(
    ("resource", "written", "exact", "rough"),
    [
        ("cpu", "24010m", "24.01", "24.01"),
        ("cpu@spot", "1001m", "1.001", "1.001"),
        ("cpu", "0.5", "500m", "500m"),
        ("cpu", "10000m", "10", "10"),
        ("memory", "250000000Ki", "256G", "256G"),
        ("memory", "1000Mi", "1000Mi", "1000Mi"),
        ("memory@h100", "2048Mi", "2Gi", "2Gi"),
        ("memory", "32843184Ki", "32843184Ki", "31.3Gi"),
        ("hugepages-2Mi", "1000000001", "1000000001", "953.7Mi"),
        ("memory", "0", "0", "0"),
        (GPU, "1M", "1000000", "1000000"),
    ],
)
def test_amounts_read_as_people_write_them_and_parse_back(resource, written, exact, rough):
    amount = parse_amount(resource, written)
    assert (show_amount(resource, amount), show_roughly(resource, amount)) == (exact, rough)
    assert parse_amount(resource, exact) == amount


def test_one_pod_is_singular():
    assert [show({"pods": n}) for n in (1, 11)] == ["1 pod", "11 pods"]


ROOT = queue("root", used={"cpu": "8", "pods": "4"}, capacity={"cpu": "32", GPU: "16", "pods": "440"})


@pytest.mark.parametrize(
    ("shown", "root", "filled"),
    [
        pytest.param(ROOT, ROOT, {"cpu": 0.25, GPU: 0}, id="the root, of the cluster"),
        pytest.param(
            queue("a", used={"cpu": "8", GPU: "8", "pods": "1"}), ROOT, {"cpu": 0.25, GPU: 0.5}, id="no limit"
        ),
        pytest.param(queue("a", used={"cpu": "8"}, max={"cpu": "16"}), ROOT, {"cpu": 0.5}, id="of its max"),
        pytest.param(queue("a", used={"cpu": "8"}, max={"cpu": "999"}), ROOT, {"cpu": 0.25}, id="a max beyond reach"),
        pytest.param(queue("a", used={"pods": "1"}, max={"pods": "0"}), ROOT, {"pods": 1}, id="a max of zero"),
        pytest.param(queue("a", used={"cpu": "8"}), queue("root"), {"cpu": 0}, id="capacity is unknown"),
        pytest.param(queue("a", used={"cpu": "8", "cpu@spot": "8"}), ROOT, {"cpu": 0.25, "cpu@spot": 0}, id="a flavor"),
        pytest.param(
            queue("a", used={"cpu": "8", "cpu@h100": "8", f"{GPU}@h100": "1"}),
            ROOT,
            {"cpu": 0.25, f"{GPU}@h100": 0},
            id="a flavor of GPU",
        ),
    ],
)
def test_a_bar_is_a_part_of_what_the_queue_could_have(shown, root, filled):
    assert {bar["resource"]: bar["filled"] for bar in bars(shown, root)} == filled


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"used": {"memory": "1Gi"}, "max": {"memory": "1G"}}, ["over its max"]),
        ({"used": {"cpu": "1.5"}, "max": {"cpu": "1500m", GPU: "0"}, "applications": 3}, []),
        ({"applications": 3, "maxApplications": 2, "paused": True}, ["over maxapplications", "paused"]),
    ],
)
def test_a_queue_is_flagged(fields, expected):
    assert flags(queue("root.a", **fields)) == expected


TREE = [queue("root"), queue("root.data", paused=True), queue("root.ml"), queue("root.ml.nlp", paused=True)]


def test_a_queue_is_named_by_the_end_of_its_path():
    for name in ("ml", "NLP", "ml.nlp", "root.ml"):
        assert [each["path"] for each in named(TREE, name)] == ["root", "root.ml", "root.ml.nlp"]
    with pytest.raises(CannotDo, match="did you mean nlp"):
        named(TREE, "lp")


def event(name, kind="Pod", **note):
    victim = {"victim": {"namespace": "ns", "name": "g", "queue": "root.a"}}
    notes = {"muster.sh/preemption": msgspec.json.encode(victim | note).decode()} if note else {}
    body = {"metadata": {"name": name, "annotations": notes}, "involvedObject": {"name": name, "kind": kind}}
    return msgspec.convert(body, Event)


@pytest.mark.parametrize(
    ("events", "rows"),
    [
        pytest.param([event("j", "Job", at=1), event("a", at=1), event("b", at=1)], [("g", 2, 0)], id="a Job"),
        pytest.param([event("a", at=1), event("b", at=2)], [("g", 1, 0)] * 2, id="twice"),
        pytest.param([event("a", at=1, seat=True), event("b", at=1)], [("g", 1, 1)], id="an unused seat"),
        pytest.param([event("a"), event("b", at="soon")], [("b", 1, 0), ("a", 1, 0)], id="no data, or bad data"),
    ],
)
def test_a_victim_counts_once(events, rows):
    assert [(each["victim"], each["pods"], each["seats"]) for each in preemptions_of(events)] == rows


@pytest.mark.parametrize(
    ("holder", "blind_to", "now", "skew", "expected"),
    [
        ("a", "", 105, 0, None),
        ("a", "", 111, 0, ("reconciler", 100)),
        ("", "", 101, 0, ("reconciler", 100)),
        ("a", "", 405, -300, None),
        ("a", "pods: refused", 105, 0, ("blind", None)),
    ],
)
def test_the_lease_says_whether_records_are_kept_up(holder, blind_to, now, skew, expected):
    spec = {"holderIdentity": holder, "renewTime": "1970-01-01T00:01:40.000000Z"}
    found = judge_lease({"metadata": {"annotations": {"muster.sh/failing-watch": blind_to}}, "spec": spec}, now, skew)
    assert (found and (found.code, found.since)) == expected


@pytest.mark.parametrize(
    ("refused", "role"),
    [
        ('list resource "gangs" in API group "muster.sh" at the cluster scope', "muster-viewer, bound cluster-wide"),
        ('list resource "pods" in API group "" in the namespace "ml"', "view in namespace ml"),
        ('patch resource "jobs" in API group "batch" in the namespace "ml"', "edit in namespace ml"),
        ('list resource "nodes" in API group "" at the cluster scope', "cluster-admin, bound cluster-wide"),
        ("raise a priority", ""),
    ],
)
def test_a_missing_right_names_its_role(refused, role):
    advice = role_to_ask_for(ApiError(403, f'User "ann" cannot {refused}'.encode()))
    assert advice.removeprefix("ask for the ClusterRole ") == role


def work(name, queue="root.ml.nlp", **fields):
    return Row(f"ns/job/{name}", "ns", "job", name, queue=queue, phase="Queued", waiting=1, **fields)


@pytest.mark.parametrize(
    ("query", "waiting", "queues"),
    [
        (Query(), ["train", "load"], ["root", "data", "ml", "nlp"]),
        (Query(folded={"root.ml"}), ["train", "load"], ["root", "data", "ml"]),
        (Query(Search("ANN queued"), folded={"root.ml"}), ["train"], ["root", "ml", "nlp"]),
        (Query(Search("load-x7")), ["load"], ["root", "data"]),
        (Query(Search("paused data")), [], ["root", "data"]),
        (Query(Search("queue:ml")), ["train"], ["root", "ml", "nlp"]),
        (Query(Search("user:an")), [], []),
        (Query(rows={"waiting": 1, "queues": 1}), ["train"], ["root"]),
    ],
)
def test_a_search_keeps_the_way_to_the_queues_of_what_it_finds(query, waiting, queues):
    rows = [work("train", user="ann"), work("load", "root.data", aliases="load-x7k2p")]
    contents = Contents(rows, lambda: TREE)
    assert [each["name"] for each in jobs_page(contents, query, "")["waiting"]["rows"]] == waiting
    assert [each["path"].rpartition(".")[2] for each in queues_page(contents, query)["queues"]["rows"]] == queues


@pytest.mark.parametrize(
    ("search", "found"),
    [("team-1", ["team-1"]), ("tea", ["team-1", "team-10"]), ("team-10", ["team-10"]), ("over", []), ("(", [])],
)
def test_a_word_matches_whole_or_else_a_beginning(search, found):
    texts = ["team-1", "team-10", "discovery"]
    assert Search(search).among(texts, texts) == found


@pytest.mark.parametrize("search", ["root.a", "ns/job/train", "ann", "user:ann"])
def test_a_search_finds_a_victim_by_its_queue_its_printed_name_and_its_user(search):
    victim = {"namespace": "ns", "name": "g", "queue": "root.a", "job": "job/train"}
    found = [each | {"namespace": "ns"} for each in preemptions_of([event("a", at=1, victim=victim), event("b")])]
    contents = Contents([work("train", user="ann")], lambda: TREE, lambda: found)
    assert queues_page(contents, Query(Search(search)))["preemptions"]["total"] == 1


def test_a_fold_hides_no_trouble():
    (root,) = queues_page(Contents([], lambda: TREE), Query(folded={"root"}))["queues"]["rows"]
    assert root["flags"] == ["2 paused below"]


def test_usage_is_split_where_the_tree_forks_and_small_branches_are_summed():
    rows = [Used(Submitter(f"root.org.t{n}.leaf", "ns", "ann"), {GPU: 3600 * n}) for n in range(1, 8)]
    (chart,) = by_day([(1, Sheet(2 * DAY, rows))], range(3), None, 2.5 * DAY)["charts"]
    expected = {f"root.org.t{n}": [0, n, 0] for n in range(3, 8)} | {"(others)": [0, 3, 0]}
    assert {each["queue"]: each["hours"] for each in chart["series"]} == expected
