import asyncio
import base64
import shutil
import ssl
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from cryptography import x509

from muster.admission import issuing
from muster.admission.serving import CONFIGURATIONS, SECRET, files_of
from muster.bundled import bundled
from muster.kube.client import path
from tests.cluster.balancer import balanced, no_pod_refused, refusal
from tests.cluster.objects import thing

pytestmark = pytest.mark.slow


async def served(lab, port, host="127.0.0.1"):
    """The certificate that a new connection gets, checked against the published bundle as the API server would."""
    bundle = (await lab.api.get(CONFIGURATIONS[0]))["webhooks"][0]["clientConfig"]["caBundle"]
    trust = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust, server_hostname=host)
    found = x509.load_der_x509_certificate(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
    writer.close()
    return found


async def point_webhooks(lab, client_config):
    for url in CONFIGURATIONS:
        hooks = (await lab.api.get(url))["webhooks"]
        changed = [{"name": hook["name"], "clientConfig": client_config(hook["clientConfig"])} for hook in hooks]
        await lab.api.patch(url, {"webhooks": changed})


async def until_admitting(lab):
    await lab.until_equal(lambda: refusal(lab), "", timeout=60)


async def test_leaf_and_ca_rotate_on_two_replicas_and_lose_no_request(bare):
    async with balanced(bare.box, "--certificate-lifetime=20s") as balancer:
        issuers = {replica.webhook_port: set() for replica in balancer.replicas}

        async def has_rotated_twice():
            for port, seen in issuers.items():
                seen.add((await served(bare, port)).issuer)
            return all(len(seen) >= 3 for seen in issuers.values())

        await until_admitting(bare)
        async with no_pod_refused(bare):
            await bare.until(has_rotated_twice, 60)
        assert not any([await each.metric("muster_certificate_repairs_total") for each in balancer.replicas])


async def test_a_blanked_bundle_a_deleted_secret_and_a_renamed_service_heal_and_are_counted(bare):
    lab, box = bare, bare.box
    async with balanced(box) as balancer:

        async def until_repaired(what, times):
            async def is_counted():
                counts = [await r.metric("muster_certificate_repairs_total", what=what) for r in balancer.replicas]
                return sum(counts) >= times

            await lab.until(is_counted, 60)
            await until_admitting(lab)

        await point_webhooks(lab, lambda _: {"caBundle": None})
        await until_repaired("bundle", 1)

        async with no_pod_refused(lab):
            await lab.api.delete(SECRET)
            await until_repaired("secret", 1)
            (leaf,) = issuing.certificates(files_of(await lab.api.get(SECRET))["tls.crt"])
            for replica in balancer.replicas:
                await lab.until_equal(partial(served, lab, replica.webhook_port), leaf)

        alias = thing("v1", "Service", "renamed", spec={"type": "ExternalName", "externalName": "localhost"})
        await lab.api.create(path("services", "muster-system"), alias)
        service = {"namespace": "muster-system", "name": "renamed", "port": box.webhook_port}
        await point_webhooks(
            lab, lambda old: {"url": None, "service": service | {"path": "/" + old["url"].rpartition("/")[2]}}
        )
        await until_repaired("secret", 2)


async def test_your_own_certificate_from_the_overlay_is_served_and_reloaded_live(bare, tmp_path, monkeypatch):
    lab, box = bare, bare.box
    await box.start_muster()
    for folder in ("certs", "manifests"):
        shutil.copytree(bundled(folder), tmp_path / folder)
    overlay = tmp_path / "certs" / "bring-your-own"
    monkeypatch.setattr(issuing, "_CA_NAME", "corporate-ca")
    for _ in range(2):
        files = issuing.renew({}, ["127.0.0.1"], datetime.now(UTC), timedelta(days=1))
        for name, content in files.items():
            (overlay / name).write_bytes(content)
        rendered = (await box.kubectl("kustomize", overlay)).split("\n---\n")
        await box.kubectl("apply", "-f", "-", stdin=next(each for each in rendered if "\nkind: Secret" in each))
        leaf = issuing.certificates(files["tls.crt"])[0]
        await lab.until_equal(lambda: served(lab, box.webhook_port), leaf)
        await until_admitting(lab)
        assert files_of(await lab.api.get(SECRET))["tls.crt"] == files["tls.crt"]
