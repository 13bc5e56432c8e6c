"""The results as Markdown."""

import os
import platform
from collections.abc import Mapping, Sequence
from statistics import median

import psutil

from .workload import GIB, Metric, Sample


def preamble() -> str:
    memory = psutil.virtual_memory().total / GIB
    return (
        "Medians, with the lowest and highest in brackets. Clients and brokers share"
        f" {os.cpu_count()} cores and {memory:.0f} GiB ({platform.system()}, {platform.machine()})."
    )


def table(samples: Mapping[str, Sequence[Sample]]) -> str:
    """A row for each metric and a column for each broker. Two brokers also get their ratio."""
    brokers = list(samples)
    compared = len(brokers) == 2
    rows = [["", *brokers, *([" ÷ ".join(brokers)] if compared else [])]]
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    metrics = {metric: None for runs in samples.values() for run in runs for metric in run}
    for metric in metrics:
        columns = [[run[metric] for run in runs if metric in run] for runs in samples.values()]
        row = [metric.label, *(_cell(metric, values) for values in columns)]
        if compared:
            row.append("" if metric.summed else _ratio(*columns))
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def progress(sample: Sample) -> str:
    return "; ".join(f"{metric.label}: {_number(metric, sample[metric])}" for metric in sample)


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{median(ours) / median(theirs):.3g}" if ours and theirs and median(theirs) else ""


def _cell(metric: Metric, values: Sequence[float]) -> str:
    if not values:
        return ""
    if metric.summed or len(values) == 1:
        return _number(metric, sum(values))
    middle, lowest, highest = (_number(metric, pick(values)) for pick in (median, min, max))
    return f"{middle} ({lowest} to {highest})"


def _number(metric: Metric, value: float) -> str:
    return f"{value:,.{metric.decimals}f}"
