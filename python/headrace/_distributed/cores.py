"""Divides a machine's cores among the ranks that run on it."""

from __future__ import annotations

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from headrace import _core

if TYPE_CHECKING:
    from headrace._distributed.group import Group

# Open MPI sets one of these when the user has said where ranks are to run.
_CHOSEN_PLACES = (
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_hwloc_base_cpu_list",
    "OMPI_MCA_hwloc_base_cpu_set",
    "OMPI_MCA_orte_rankfile",
    "OMPI_MCA_rmaps_base_mapping_policy",
)


def undo_default_binding() -> None:
    """Unless told otherwise, Open MPI 4 binds a rank to one core or socket, and the rest idle."""
    if "OMPI_MCA_orte_bound_at_launch" not in os.environ:
        return
    if not any(name in os.environ for name in _CHOSEN_PLACES):
        os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))


def share_of(cores: list[list[int]], position: int, count: int) -> list[int]:
    """The CPUs for one of `count` ranks: whole cores where there are enough, and at least one."""
    units = cores if len(cores) >= count else [[cpu] for core in cores for cpu in core]
    first, end = (len(units) * n // count for n in (position, position + 1))
    return sorted(cpu for unit in units[first : max(end, first + 1)] for cpu in unit)


def take_share(group: Group) -> None:
    """Confines this rank to its part of the CPUs that it has in common with other ranks."""
    cpus = sorted(os.sched_getaffinity(0))
    places = group.gather("divide the cores", (_machine(), cpus))
    neighbours = [rank for rank, place in enumerate(places) if place == places[group.rank]]
    if len(neighbours) == 1:
        return
    position, count = neighbours.index(group.rank), len(neighbours)
    cores = _core.group_by_core(cpus)
    budget = _core.threads()
    _core.set_cpus(",".join(map(str, share_of(cores, position, count))))
    # A container's quota of CPU time is shared too.
    if budget < len(cores) and not os.environ.get("HEADRACE_THREADS"):
        _core.set_threads(max(1, budget // count))


def _machine() -> str:
    """Containers on one machine have host names of their own, but share its cores."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return socket.gethostname()
