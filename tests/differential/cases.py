"""Random workloads, each with the steps to take as it runs. A case is a function of its seed and its number.

Kubernetes leaves some choices to chance, and the cases avoid them. The comments say which.
"""

import random
from dataclasses import dataclass, field
from datetime import date

from muster.sandbox.kubelet import STOP_SECONDS
from tests.cluster.objects import LIMIT, container, thing

CASE = "example.com/case"  # A label on a case's pods and nodes.
VERSION, RESTARTED_AT = "example.com/version", "kubectl.kubernetes.io/restartedAt"
LONG_DEADLINE = 3600  # No case runs for this long.
SHORT_POD_DEADLINE = 6
# The Job controller waits for 10, 20 and 40 s after failures, and would wait for 80 s after a fourth.
_MOST_FAILURES = 3
_AMPLE_RETRIES = 6
_FAILS_JOB, _IGNORED, _FAILS_INDEX = 42, 43, 44  # Exit codes.


@dataclass
class Step:
    """The method of `Twin` to call, and its arguments. `pods` is a position among the running pods, or "all"."""

    action: str
    arguments: dict = field(default_factory=dict)

    def __str__(self):
        return " ".join([self.action, *(f"{name}={value}" for name, value in self.arguments.items())])


@dataclass
class Case:
    manifest: dict
    tool: str  # How edits are sent: "patch", "apply" on the server side, or "replace".
    steps: list[Step]
    short_deadline: int = 0  # A Job's own deadline, if the first step has to be taken before it.


def step(action, **arguments):
    return Step(action, arguments)


def edit(**spec):
    return step("edit", change={"spec": spec})


def make_case(seed, number, short_deadline):
    rng, name = random.Random(f"{seed}/{number}"), f"w{number}-{short_deadline}"
    (kind,) = rng.choices(["Job", "CronJob", "Deployment", "StatefulSet"], [11, 3, 3, 3])
    if kind == "Job":
        return _job(rng, name, short_deadline)
    if kind == "CronJob":
        return _cron_job(rng, name)
    return _service(rng, name, kind)


def _template(name, restart_policy):
    spec = {"restartPolicy": restart_policy, "nodeSelector": {CASE: name}, "containers": [container(1)]}
    return {"metadata": {"labels": {CASE: name, VERSION: "0"}, "annotations": {}}, "spec": spec}


def _new_template(rng):
    version = rng.randrange(3)  # So some edits go back to an earlier template, and some change nothing.
    return {"metadata": {"labels": {VERSION: str(version)}}, "spec": {"containers": [container(1 + version)]}}


# Jobs and CronJobs


def _job_spec(rng, name):
    parallelism, mode = rng.randint(1, 3), rng.choice(["NonIndexed", "NonIndexed", "Indexed", "Indexed", "work queue"])
    template = _template(name, rng.choice(["Never", "Never", "Never", "OnFailure"]))
    spec = {"parallelism": parallelism, "backoffLimit": rng.choice([0, 1, 2, _AMPLE_RETRIES, _AMPLE_RETRIES])}
    if mode != "work queue":
        spec |= {"completionMode": mode, "completions": max(1, parallelism + rng.randint(-1, 2))}
    if mode == "Indexed" and rng.random() < 0.3:
        rule = rng.choice([{"succeededIndexes": "0"}, {"succeededCount": min(2, spec["completions"])}])
        spec["successPolicy"] = {"rules": [rule]}
    if template["spec"]["restartPolicy"] == "Never":
        spec |= _failure_policies(rng, is_indexed=mode == "Indexed")
    if "podFailurePolicy" not in spec and rng.random() < 0.6:
        spec["podReplacementPolicy"] = rng.choice(["Failed", "TerminatingOrFailed"])
    if rng.random() < 0.4:
        template["spec"]["activeDeadlineSeconds"] = rng.choice([SHORT_POD_DEADLINE, SHORT_POD_DEADLINE, LONG_DEADLINE])
    if rng.random() < 0.25:
        spec["activeDeadlineSeconds"] = LONG_DEADLINE
    return spec | {"template": template}


def _failure_policies(rng, is_indexed):
    def on_exit(action, code):
        return {"action": action, "onExitCodes": {"operator": "In", "values": [code]}}

    on_disruption = rng.choice(["Ignore", "Ignore", "Count", "FailJob"])
    rules = [
        on_exit("FailJob", _FAILS_JOB),
        on_exit("Ignore", _IGNORED),
        {"action": on_disruption, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    policies = {}
    if is_indexed and rng.random() < 0.5:
        policies |= {"backoffLimitPerIndex": rng.randint(0, 1), "backoffLimit": _AMPLE_RETRIES}
        rules.append(on_exit("FailIndex", _FAILS_INDEX))
        if rng.random() < 0.4:
            policies["maxFailedIndexes"] = rng.randint(0, 1)
    if rng.random() < 0.4:
        policies["podFailurePolicy"] = {"rules": rng.sample(rules, rng.randint(1, len(rules)))}
    return policies


def _job_markers(rng, name, may_be_kueues):
    labels, annotations = {}, {}
    if rng.random() < 0.55:
        is_kueues = may_be_kueues and rng.random() < 0.25
        labels = {"kueue.x-k8s.io/queue-name": "default"} if is_kueues else {"muster.sh/gang": name}
        if rng.random() < 0.25:
            annotations["muster.sh/wait-as"] = "pods"
    if rng.random() < 0.15:
        annotations[LIMIT] = "2h"
    return {"labels": labels, "annotations": annotations}


class _JobSteps:
    """Draws the steps that act on a Job's pods, within a budget of failures."""

    def __init__(self, rng, spec):
        self.rng, self.spec, self.failures_left = rng, spec, _MOST_FAILURES

    def draw(self, most_running):
        actions = ["succeed", "fail", "fail", "delete", "drain", "drain"]
        if self.spec["template"]["spec"].get("activeDeadlineSeconds") == SHORT_POD_DEADLINE:
            actions += ["hang"] * 5
        action = self.rng.choice(actions) if self.failures_left else "succeed"
        pods = self.rng.randrange(6)
        if action == "succeed":
            return self.succeed(pods)
        if self._survives_any_failure() and most_running <= self.failures_left and self.rng.random() < 0.5:
            pods = "all"
        self.failures_left -= most_running if pods == "all" else 1
        if action == "fail":
            return step("fail", pods=pods, exit_code=self.rng.choice([1, 1, _FAILS_JOB, _IGNORED, _FAILS_INDEX]))
        return step(action, pods=pods)

    def succeed(self, pods):
        """Whether the last of several pods counts towards a success policy is a race, so they end one by one."""
        is_together = "successPolicy" not in self.spec and self.rng.random() < 0.5
        return step("succeed", pods="all" if is_together else pods)

    def _survives_any_failure(self):
        """If one of several failures ends the Job, how the others are counted depends on their order."""
        rules = self.spec.get("podFailurePolicy", {}).get("rules", [])
        can_end_early = "maxFailedIndexes" in self.spec or any(rule["action"] == "FailJob" for rule in rules)
        return self.spec["backoffLimit"] == _AMPLE_RETRIES and not can_end_early


def _job(rng, name, short_deadline):
    spec, steps, start = _job_spec(rng, name), [], rng.choice(["plainly"] * 5 + ["suspended", "short", "short"])
    # To Kueue's users `suspend: true` in a new Job means "queue this", and muster follows them.
    markers = _job_markers(rng, name, may_be_kueues=start != "suspended")
    if start == "suspended":
        spec["suspend"] = True
        steps += [edit(template={"metadata": {"labels": {VERSION: "1"}}})] * rng.randint(0, 1)
        steps.append(edit(suspend=False))
    elif start == "short":
        spec["activeDeadlineSeconds"] = short_deadline
        if rng.random() < 0.3:
            steps.append(step("await_end"))
        else:
            steps.append(edit(activeDeadlineSeconds=rng.choice([LONG_DEADLINE, LONG_DEADLINE, None])))
            steps.append(step("run_on", seconds=short_deadline))
    steps += _steps_of_a_job(rng, spec)
    manifest = thing("batch/v1", "Job", name, spec=spec)
    manifest["metadata"] |= markers
    return Case(manifest, rng.choice(["patch", "apply"]), steps, short_deadline if start == "short" else 0)


def _steps_of_a_job(rng, spec):
    steps, on_pods, parallelism = [], _JobSteps(rng, spec), spec["parallelism"]
    for _ in range(rng.randint(2, 5)):
        match rng.choice(["pods"] * 6 + ["parallelism", "parallelism", "pause", "suspend", "suspend", "other"]):
            case "pods":
                steps.append(on_pods.draw(parallelism))
            case "parallelism":  # Which index is stopped for a lower parallelism is left to chance.
                parallelism = rng.randint(parallelism if spec.get("completionMode") == "Indexed" else 1, 4)
                steps.append(edit(parallelism=parallelism))
            case "pause":
                steps += [edit(parallelism=0), edit(parallelism=parallelism)]
            case "suspend" if rng.random() < 0.5:
                steps += [step("edit", change={"spec": {"suspend": True}}, pods_linger=True), edit(suspend=False)]
            case "suspend":
                steps.append(edit(suspend=True))
                if rng.random() < 0.5:
                    parallelism = rng.randint(1, 4)
                    steps.append(edit(parallelism=parallelism))
                steps.append(edit(suspend=False))
            case "other":
                steps.append(rng.choice([edit(), edit(activeDeadlineSeconds=2 * LONG_DEADLINE)]))
    if rng.random() < 0.12:
        return [*steps, step("edit", change={"spec": {"activeDeadlineSeconds": 1}}, ends=True)]
    # A Job has at most five completions. A step that finds no running pod does nothing.
    return steps + [on_pods.succeed(rng.randrange(6)) for _ in range(5)]


def schedule(run):
    """Once a year, and about half a year from now. So no run comes by itself, and each later `run` has been missed."""
    return f"{run} 0 1 {(date.today().month + 5) % 12 + 1} *"


def _cron_job(rng, name):
    job = _job_spec(rng, name)
    spec = {
        "schedule": schedule(0),
        "timeZone": "Etc/UTC",
        "concurrencyPolicy": rng.choice(["Allow", "Forbid", "Replace"]),
        "successfulJobsHistoryLimit": 10,
        "failedJobsHistoryLimit": 10,
        "jobTemplate": {"metadata": _job_markers(rng, name, may_be_kueues=True), "spec": job},
    }
    on_pods, most_running = _JobSteps(rng, job), job["parallelism"]
    steps = [on_pods.draw(most_running) for _ in range(rng.randint(0, 2))]
    changes = [{"parallelism": rng.randint(1, 3)}, {"activeDeadlineSeconds": 2 * LONG_DEADLINE}]
    changes += [{"template": _new_template(rng)}, {}]
    steps += [edit(jobTemplate={"spec": change}) for change in rng.sample(changes, rng.randint(0, 2))]
    if rng.random() < 0.3:
        steps += [edit(suspend=True), step("next_run"), edit(suspend=False)]
    else:
        steps.append(step("next_run"))
    steps += [on_pods.draw(most_running + 3) for _ in range(rng.randint(0, 2))]
    steps += [on_pods.succeed(rng.randrange(6)) for _ in range(10)]
    return Case(thing("batch/v1", "CronJob", name, spec=spec), rng.choice(["patch", "apply", "replace"]), steps)


# Deployments and StatefulSets


def _service(rng, name, kind):
    replicas, template = rng.randint(1, 3), _template(name, "Always")
    spec = {"replicas": replicas, "selector": {"matchLabels": {CASE: name}}, "template": template}
    template["metadata"]["annotations"][STOP_SECONDS] = rng.choice(["0", "2"])
    if rng.random() < 0.6:
        template["metadata"]["labels"]["muster.sh/gang"] = name
        template["metadata"]["annotations"]["muster.sh/gang-size"] = str(rng.choice([replicas, max(1, replicas - 1)]))
    if kind == "StatefulSet":
        spec |= {"serviceName": name, "podManagementPolicy": rng.choice(["OrderedReady", "Parallel"])}
    else:
        paces = [{"maxSurge": surge, "maxUnavailable": away} for surge, away in ((1, 0), (0, 1), ("100%", "100%"))]
        spec["strategy"] = rng.choice([{"type": "Recreate"}, *({"rollingUpdate": pace} for pace in paces)])
    steps = [each for number in range(rng.randint(3, 6)) for each in _steps_of_a_service(rng, kind, number)]
    return Case(thing("apps/v1", kind, name, spec=spec), rng.choice(["patch", "apply", "replace"]), steps)


def _steps_of_a_service(rng, kind, number):
    pods = rng.choice([0, 1, 2, "all"])
    scale, roll_out = edit(replicas=rng.randint(0, 4)), edit(template=_new_template(rng))
    choices = [
        [step("fail", pods=pods, exit_code=137)],
        [step("delete", pods=pods)],
        [step("drain", pods=pods)],
        [scale],
        [scale],
        [roll_out],
        [roll_out],
        [edit(template={"metadata": {"annotations": {RESTARTED_AT: f"2026-01-01T00:00:0{number}Z"}}})],
        [edit()],
    ]
    if kind == "Deployment":
        choices.append([edit(paused=True), roll_out, step("delete", pods=pods), edit(paused=False)])
    return rng.choice(choices)
