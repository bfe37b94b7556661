"""Checks of muster's own parts."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from itertools import product

from muster import names
from muster.admission import issuing
from muster.admission.serving import CONFIGURATIONS, SECRET, files_of, host_of
from muster.catalog import queue_source
from muster.core.values.flavors import flavor_of
from muster.core.values.queues import Tree
from muster.doctor.finding import REINSTALL, Finding, Level, some
from muster.kube.client import Api, ApiError, Json, path, url_of
from muster.kube.lease import DURATION, LEASE
from muster.kube.objects import Object
from muster.kube.watch import list_all
from muster.settings import Settings
from muster.setup.install import manifests
from muster.versions import CHECKED, NEWEST, OLDEST, Evidence, by_evidence

_LOGS = "see `kubectl -n muster-system get pods` and the logs of deployment/muster-"
_OPTIONAL_RIGHT = "get configmaps"


async def version(api: Api, _: Settings) -> AsyncIterator[Finding]:
    found = await api.get("/version")
    yield about_version(int(re.sub(r"\D", "", found["minor"])), found["gitVersion"])


def about_version(minor: int, name: str) -> Finding:
    if minor < OLDEST:
        return Finding(Level.FAULT, f"Kubernetes {name} is too old", f"upgrade it to 1.{OLDEST} or later")
    if minor > NEWEST:
        problem = f"Kubernetes {name} is newer than 1.{NEWEST}, the last that muster was checked against"
        return Finding(Level.WARNING, problem, "nothing, if the hand-over check passes")
    if CHECKED[minor] is Evidence.READ:
        return Finding(
            Level.WARNING,
            f"Kubernetes {name} has not been tested, though its source was read",
            "nothing, if the hand-over check passes",
        )
    return Finding(Level.OK, f"Kubernetes {name} is supported")


async def checked_versions(_: Api, __: Settings) -> AsyncIterator[Finding]:
    for evidence, versions in by_evidence().items():
        yield Finding(Level.OK, f"Kubernetes {versions}: {evidence}")


async def objects(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    # muster may run outside the cluster, so its Deployments are judged by whether they do their work.
    needed = manifests(settings, url="https://localhost")
    missing = [f"{each['kind']} {each['metadata']['name']}" for each in needed if not await api.find(url_of(each))]
    if missing:
        yield Finding(Level.FAULT, f"not installed: {some(missing)}", REINSTALL)
    else:
        yield Finding(Level.OK, "the CRDs, webhooks, policies and roles are installed")


async def rights(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    lacking = []
    for account, asked in _needed_rights(manifests(settings)):
        user = f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:{account}"
        spec = {"user": user, "groups": ["system:authenticated"], "resourceAttributes": asked}
        review = await api.create(path("authorization.k8s.io/v1/subjectaccessreviews"), {"spec": spec})
        if not review["status"]["allowed"]:
            lacking.append(f"{account} may not {asked['verb']} {asked['resource']} {asked['subresource']}".strip())
    if not lacking:
        yield Finding(Level.OK, "both roles have the rights that they need")
    elif lacking == [f"{names.RECONCILER_ACCOUNT} may not {_OPTIONAL_RIGHT}"]:
        yield Finding(Level.WARNING, f"{lacking[0]}, so Spark jobs cannot size themselves", REINSTALL)
    else:
        yield Finding(Level.FAULT, some(lacking), REINSTALL)


def _needed_rights(shipped: list[Json]) -> Iterator[tuple[str, Json]]:
    roles = {(e["metadata"].get("namespace", ""), e["metadata"]["name"]): e["rules"] for e in shipped if "rules" in e}
    for binding in (each for each in shipped if "roleRef" in each):
        namespace = binding["metadata"].get("namespace", "")
        for subject, rule in product(binding["subjects"], roles[namespace, binding["roleRef"]["name"]]):
            if "nonResourceURLs" in rule:  # The scrapers' right, which neither role needs.
                continue
            lists = rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", [""])
            for group, resource, verb, name in product(*lists):
                resource, _, subresource = resource.partition("/")
                asked = {"group": group, "resource": resource, "subresource": subresource, "verb": verb}
                yield subject["name"], asked | {"namespace": namespace, "name": name}


async def certificates(api: Api, _: Settings) -> AsyncIterator[Finding]:
    hooks = [hook for url in CONFIGURATIONS for hook in (await api.find(url) or {}).get("webhooks", ())]
    files, now = files_of(await api.find(SECRET)), datetime.now(UTC)
    foreign = issuing.is_foreign(files)
    fix = f"a running webhook repairs it; {_LOGS}webhook"
    if foreign:
        fix = f"have Secret {names.CERTIFICATE_SECRET} issued again"
    chain = issuing.certificates(files.get(issuing.LEAF, b""))
    bundles = [issuing.certificates(base64.b64decode(hook["clientConfig"].get("caBundle", ""))) for hook in hooks]
    if fault := issuing.leaf_fault(files, set(map(host_of, hooks)), now):
        yield Finding(Level.FAULT, f"the serving certificate cannot be used: {fault}", fix)
    elif not all(any(ca.subject == each.issuer for ca in bundle for each in chain) for bundle in bundles):
        problem = "a webhook's caBundle lacks the certificate's CA"
        yield Finding(Level.FAULT, problem, f"{fix}, with its CA as ca.crt" if foreign else fix)
    else:
        start, end = chain[0].not_valid_before_utc, chain[0].not_valid_after_utc
        is_late, message = end - now < (end - start) / 10, f"the certificate expires at {end:%F %R} UTC"
        yield Finding(Level.WARNING, message, fix) if is_late else Finding(Level.OK, message)


async def webhook(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    """Checks that the API server reaches the webhook, which should refuse a dry run of an invalid queue file."""
    body = {"apiVersion": "v1", "kind": "ConfigMap", "data": {names.QUEUES_KEY: "probe: true"}}
    try:
        await api.apply(path("configmaps", *settings.queues_from), body, dryRun="All")
    except ApiError as error:
        if "queues.muster.sh" in error.message:
            yield Finding(Level.OK, "the API server reaches the webhook")
            return
        if error.status != 404:
            raise
    problem = "the API server does not reach the webhook, so new pods in opted-in namespaces are refused"
    fix = f"{_LOGS}webhook, and let the control plane through to its port (private GKE needs --webhook-port 10250)"
    yield Finding(Level.FAULT, problem, fix)


async def reconciler(api: Api, _: Settings) -> AsyncIterator[Finding]:
    """Checks that a reconciler leads. It waits for the Lease to change, so it depends on no clock."""
    first = await api.find(LEASE)
    for _attempt in range(2 * DURATION if first else 0):
        await asyncio.sleep(0.2)
        if (lease := await api.find(LEASE)) and lease != first and lease["spec"].get("holderIdentity"):
            yield Finding(Level.OK, "a reconciler leads")
            return
    yield Finding(Level.FAULT, "no reconciler renews the Lease, so gated pods stay gated", f"{_LOGS}reconciler")


async def queue_file(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    found = await api.find(path("configmaps", *settings.queues_from))
    text = (found or {}).get("data", {}).get(names.QUEUES_KEY)
    if text is None:
        yield Finding(Level.OK, "there is no queue file, so each namespace has a queue without limits")
    elif errors := (parsed := await queue_source.parse(text, is_stored=True)).errors:
        problem = f"{settings.queues_from} is invalid, and the last good one is in force: {errors[0]}"
        yield Finding(Level.FAULT, problem, "correct it; `muster check FILE` lists every error")
    else:
        yield Finding(Level.OK, "the queue file is valid")
        if refusals := (await queue_source.parse(text)).errors:
            problem = f"the queue file stays in force, but an edit of it would be refused: {refusals[0]}"
            yield Finding(Level.WARNING, problem, "correct that; `muster check FILE` lists every such line")
        if parsed.tree and parsed.tree.flavors and (empty := await _flavors_without_nodes(api, parsed.tree)):
            fix = "correct its nodeSelector, or put it before the flavor that takes its nodes"
            yield Finding(Level.WARNING, f"no node has the flavor {some(empty)}", fix)


async def _flavors_without_nodes(api: Api, tree: Tree) -> set[str]:
    found = {flavor_of(tree.flavors, each.metadata.labels) for each in await list_all(api, path("nodes"), Object)}
    return {each.name for each in tree.flavors} - found
