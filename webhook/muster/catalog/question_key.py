"""The secret that shows a question to have come through the API server.

Any pod can connect to the webhook and to the leader, and claim to ask for an administrator. So the path of the
webhook for questions has a random key in it, which only those know who may read muster's webhook configuration. The
webhook and the leader encrypt what they send each other with the same key.
"""

import base64
import re

from cryptography.fernet import Fernet

from muster import names
from muster.kube.client import Json, path

CONFIGURATION = path("mutatingwebhookconfigurations", name=names.WEBHOOK_CONFIGURATION)
HOOK = "questions.muster.sh"
ROUTE = "/questions"
KEY_BYTES = 32


def key_in(configuration: Json) -> str:
    """Returns the key in hexadecimal, or "" if the configuration has none."""
    for hook in configuration.get("webhooks", ()):
        if hook["name"] == HOOK:
            address = hook["clientConfig"].get("url") or hook["clientConfig"]["service"].get("path", "")
            found = re.search(f"{ROUTE}/([0-9a-f]{{{2 * KEY_BYTES}}})$", address)
            return found[1] if found else ""
    return ""


def cipher(key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(key)))
