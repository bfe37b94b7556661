"""Reads the run times that the last leader saved."""

import logging

import msgspec

from muster import names
from muster.core.values.timing import HistoryRecord
from muster.dialects.durations import LONGEST_LIMIT
from muster.kube.client import Api, ApiError
from muster.reconciler import records

log = logging.getLogger(__name__)


async def load(api: Api) -> HistoryRecord:
    """Estimates are only a help, so nothing here may keep the reconciler from starting."""
    try:
        found = await api.find(records.HISTORY_URL) or {}
        record = msgspec.json.decode(found.get("data", {}).get(names.HISTORY_KEY, "{}"), type=HistoryRecord)
    except (ApiError, msgspec.DecodeError, RecursionError) as error:
        log.warning("ConfigMap %s cannot be read, so estimates start afresh: %s", names.HISTORY_CONFIGMAP, error)
        return HistoryRecord()
    return HistoryRecord(
        {key: runs for key, runs in record.runs.items() if all(0 < run <= LONGEST_LIMIT for run in runs)}
    )
