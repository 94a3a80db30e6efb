"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.load import Sample
from benchmarks.rows import Row

_COLUMNS = (
    "Work",
    "Connections",
    "System",
    "Calls/s (range)",
    "Median ms",
    "p99 ms",
    "Calls/s ÷ peer's",
    "Median ÷ peer's",
    "p99 ÷ peer's",
    "CPU µs per call",
)


class Result(NamedTuple):
    """A sample for each round. `peer` is empty for a row without one."""

    row: Row
    ours: Sequence[Sample]
    peer: Sequence[Sample] = ()


def report(results: Iterable[Result], rounds: int, seconds: int) -> str:
    table: list[Sequence[str]] = [_COLUMNS, ["---"] * len(_COLUMNS)]
    for row, ours, peer in results:
        table.append([row.title, str(row.connections), row.ours.name, *_figures(ours, peer)])
        if row.peer:
            table.append(["", "", row.peer.name, *_figures(peer, ())])
    method = f"Each figure is the median of {rounds} round(s) of {seconds} s, and ratios are taken within a round."
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in table), "", method, _hardware()])


def _figures(samples: Sequence[Sample], peer: Sequence[Sample]) -> list[str]:
    rates = [sample.calls_per_second for sample in samples]
    pairs = list(zip(samples, peer, strict=False))
    cpu = {name: median(sample.cpu_us_per_call[name] for sample in samples) for name in samples[0].cpu_us_per_call}
    return [
        f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})",
        f"{median(sample.median_ms for sample in samples):.2f}",
        f"{median(sample.p99_ms for sample in samples):.2f}",
        _ratio([ours.calls_per_second / theirs.calls_per_second for ours, theirs in pairs]),
        _ratio([ours.median_ms / theirs.median_ms for ours, theirs in pairs]),
        _ratio([ours.p99_ms / theirs.p99_ms for ours, theirs in pairs]),
        ", ".join(f"{name} {microseconds:,.0f}" for name, microseconds in cpu.items()),
    ]


def _ratio(by_round: Sequence[float]) -> str:
    return f"{median(by_round):.2f}" if by_round else ""


def _hardware() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"Hardware: {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"shared by wrk, the system and the upstream; {memory:.0f} GiB; "
        f"Linux {platform.release()}; Python {platform.python_version()}."
    )
