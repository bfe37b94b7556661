"""One call to the real webhook, against an aiohttp handler that only parses the review and allows it."""

import base64
import json
import ssl
import sys
import time
from statistics import median

import aiohttp
import jsonpatch
import uvloop
from aiohttp import web

from benchmarks.contenders import muster
from benchmarks.rig import NAMESPACE, cpu_seconds, rig_of
from benchmarks.samples import stored_pod
from muster.admission import issuing
from muster.admission.serving import SECRET, files_of
from muster.sandbox.processes import free_port, until

CALLS, ROUNDS = 2000, 9


def _review(pod):
    request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": NAMESPACE, "object": pod}
    return json.dumps({"request": request | {"userInfo": {"username": "ann", "groups": ["ml"]}}}).encode()


async def run(_):
    pod, port = stored_pod(), free_port()
    pod["metadata"]["namespace"] = NAMESPACE
    async with rig_of(muster, 1, 8) as rig, aiohttp.ClientSession() as session:
        plane, ours = rig.box.plane, rig.box.webhook
        bare = plane.run("bare", [sys.executable, "-m", __name__, port], PYTHONPATH=sys.path[0])
        await until(lambda: "Running on" in bare.output())
        trust = ssl.create_default_context(cafile=plane.folder / issuing.BUNDLE)
        trust.load_verify_locations(cadata=files_of(await rig.api.get(SECRET))[issuing.BUNDLE].decode())

        async def call(port, route, body):
            async with session.post(f"https://127.0.0.1:{port}/{route}", data=body, ssl=trust) as response:
                answer = (await response.json())["response"]
            assert answer["allowed"], answer
            return answer

        patch = json.loads(base64.b64decode((await call(ours.webhook_port, "mutate", _review(pod)))["patch"]))
        targets = {
            "Bare handler": (bare, port, "", _review(pod)),
            "Mutate": (ours.process, ours.webhook_port, "mutate", _review(pod)),
            "Validate": (ours.process, ours.webhook_port, "validate", _review(jsonpatch.apply_patch(pod, patch))),
        }
        times, cpu = {name: [] for name in targets}, dict.fromkeys(targets, 0)
        for _ in range(ROUNDS):
            for name, (process, *request) in targets.items():
                started, spent = time.perf_counter(), cpu_seconds(process)
                for _ in range(CALLS):
                    await call(*request)
                times[name].append((time.perf_counter() - started) / CALLS)
                cpu[name] += (cpu_seconds(process) - spent) / (CALLS * ROUNDS)
    print(f"The pod has {len(json.dumps(pod))} bytes.", file=sys.stderr)
    return {
        name: {
            "Round trip, µs": 1e6 * median(times[name]),
            "Ratio": median(times[name]) / median(times["Bare handler"]),
            "Server CPU, µs": 1e6 * cpu[name],
            "CPU ratio": cpu[name] / cpu["Bare handler"],
        }
        for name in targets
    }


async def _allow(request):
    return web.json_response({"response": {"uid": (await request.json())["request"]["uid"], "allowed": True}})


if __name__ == "__main__":
    app, context = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    app.router.add_post("/", _allow)
    context.load_cert_chain(issuing.LEAF, issuing.KEY)
    sys.stdout.reconfigure(line_buffering=True)
    listen = {"host": "127.0.0.1", "port": int(sys.argv[1]), "ssl_context": context}
    web.run_app(app, **listen, access_log=None, loop=uvloop.new_event_loop())
