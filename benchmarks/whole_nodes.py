"""Gangs whose members each fill a node, so that no two can share a placeholder."""

from benchmarks import gangs


async def run(options):
    return await gangs.run(options, count=50, cpu=gangs.CPUS)
