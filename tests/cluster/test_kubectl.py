"""The real kubectl agrees with the cases that muster is held to, and the real API server honours `--as`."""

import asyncio
import json
import os

import pytest

from muster.kube.client import connect_to
from muster.kube.kubeconfig import Target, select
from tests.unit.kubeconfigs import CASES, CLUSTER_INFO, assert_the_plugin_was_told_of_the_cluster, running_servers

pytestmark = pytest.mark.slow


async def kubectl(box, servers, variable, *flags):
    """Makes one request in the context's namespace. KUBERNETES_MASTER replaces the default of localhost:8080."""
    env = {"KUBECONFIG": variable, "HOME": str(servers.folder), "KUBERNETES_MASTER": servers.urls["plain"]}
    child = await asyncio.create_subprocess_exec(
        *(box.plane.programs / "kubectl", *flags, "create", "serviceaccount", "probe", "--validate=false"),
        env=env | {"PATH": os.environ["PATH"]},
        cwd=servers.folder,
        stdin=asyncio.subprocess.DEVNULL,
    )
    await child.wait()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_kubectl_calls_what_the_case_says(box, tmp_path, case):
    async with running_servers(tmp_path) as servers:
        servers.write(case.files)
        await kubectl(box, servers, case.variable, *Target(**case.flags).flags())
    assert servers.calls == ([case.call] if case.call else [])


async def test_kubectl_tells_a_plugin_the_same_of_the_cluster(box, tmp_path):
    async with running_servers(tmp_path) as servers:
        servers.write(CLUSTER_INFO)
        await kubectl(box, servers, "a")
    assert_the_plugin_was_told_of_the_cluster(servers)


async def test_the_api_server_takes_muster_for_the_user_that_it_takes_kubectl_for(lab, tmp_path):
    config = json.loads(lab.box.plane.kubeconfig.read_text())
    config["users"][0]["user"] |= {"as": "ann", "as-groups": ["ml", "ops"], "as-user-extra": {"a.io/scope": ["1", "2"]}}
    (file := tmp_path / "ann").write_text(json.dumps(config))
    target = Target(str(file), as_uid="7")
    async with connect_to(select(target)) as api:
        review = await api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    kubectls = json.loads(await lab.box.kubectl(*target.flags(), "auth", "whoami", "-o", "json"))
    assert review["status"] == kubectls["status"] and review["status"]["userInfo"]["username"] == "ann"

    code, output = await lab.muster("gangs", "-A", kubeconfig=file)
    assert code == 1 and 'User "ann" cannot' in output
    assert (await lab.muster("gangs", "-A", "--as=bob", "--as-group=system:masters", kubeconfig=file))[0] == 0
