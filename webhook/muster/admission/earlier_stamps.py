"""Keeps the stamps that the release 74502da wrote on operators' pod templates.

Applying a manifest again replaces lists whole, and would take the stamps off. The operator would see new templates,
and rebuild the job.
"""

from muster import names
from muster.admission.review import Verdict
from muster.dialects import kueue, native
from muster.dialects.workloads.job_object import JobObject

_KUEUES = (native.KUEUE_REQUIRED_TOPOLOGY, native.KUEUE_PREFERRED_TOPOLOGY)


def keep(old: JobObject, new: JobObject, verdict: Verdict) -> None:
    if old.is_stamped or not (kueue.queue(old.metadata) and old.layout and new.layout):
        return
    first = old.layout.sets[0].template.metadata.annotations if old.layout.sets else {}
    of_a_new_set = {key: text for key, text in first.items() if key == names.WORKLOAD_GANG}
    for pointer, each in {each.metadata_at: each for each in new.layout.sets if each.metadata_at}.items():
        was = old.layout.named(each.name)
        before = was.template.metadata.annotations if was else of_a_new_set
        kept = {key: text for key, text in before.items() if key.startswith("muster.sh/") or key in _KUEUES}
        own = each.template.metadata
        if pointer.endswith("/metadata"):
            verdict.annotate(pointer, own, kept | own.annotations)
        else:  # A Spark role has its annotations among its other fields.
            verdict.change(f"{pointer}/annotations", own.annotations, kept | own.annotations)
