"""Warns of markers on a workload that will have no effect, when it is created and when it is edited."""

from muster import names
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.admission.workload_objects import Workload
from muster.catalog import priority
from muster.dialects import unhonoured
from muster.kube import objects as k8s


def marker_warnings(context: Context, request: Request, workload: Workload, template: k8s.Metadata) -> list[str]:
    places = workload.metadata, workload.maker.metadata, template
    found = unhonoured.warnings(*places) + priority.label_warnings(context.directory, template)
    found += unhonoured.misplaced(workload.metadata, template, is_job=request.kind.kind == "Job")
    if workload.spec.job_template:
        found += unhonoured.misplaced(workload.maker.metadata, template, is_job=True)
    return found


async def warn_of_edited_markers(context: Context, request: Request) -> Verdict:
    workload, old = request.read(Workload), request.read(Workload, old=True)
    known = marker_warnings(context, request, old, old.pod.metadata)
    found = [each for each in marker_warnings(context, request, workload, workload.pod.metadata) if each not in known]
    if request.kind.kind == "Job" and workload.metadata.labels.get(names.GANG) != old.metadata.labels.get(names.GANG):
        found.append(f"{names.GANG} has no effect on a Job that exists already; create the Job anew")
    return Verdict(warnings=found)
