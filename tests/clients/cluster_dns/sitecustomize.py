"""Stands in for the cluster's DNS in Dask's processes: the scheduler's Service is at SCHEDULER_IP."""

import os
import socket

_resolve = socket.getaddrinfo


def _getaddrinfo(host, *arguments, **options):
    return _resolve(os.environ["SCHEDULER_IP"] if "-scheduler." in str(host) else host, *arguments, **options)


socket.getaddrinfo = _getaddrinfo
