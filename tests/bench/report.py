"""The results as Markdown."""

import os
import platform
from collections.abc import Mapping, Sequence
from statistics import median

import psutil

from .workload import GIB, Metric, Sample


def preamble(runs: int) -> str:
    memory = psutil.virtual_memory().total / GIB
    return (
        f"Median of {runs} runs, with the lowest and highest in brackets. Client and broker share"
        f" {os.cpu_count()} cores and {memory:.0f} GiB ({platform.system()}, {platform.machine()})."
    )


def table(samples: Mapping[str, Sequence[Sample]]) -> str:
    """A row for each metric and a column for each broker. Two brokers also get their ratio."""
    brokers = list(samples)
    compared = len(brokers) == 2
    rows = [["", *brokers, *([" ÷ ".join(brokers)] if compared else [])]]
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    for metric in samples[brokers[0]][0]:
        columns = [[sample[metric] for sample in samples[broker]] for broker in brokers]
        row = [metric.label, *(_cell(metric, values) for values in columns)]
        if compared:
            ours, theirs = map(median, columns)
            row.append(f"{ours / theirs:.3g}" if theirs else "")
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def progress(sample: Sample) -> str:
    return "; ".join(f"{metric.label}: {_number(metric, sample[metric])}" for metric in sample)


def _cell(metric: Metric, values: Sequence[float]) -> str:
    middle, lowest, highest = (_number(metric, pick(values)) for pick in (median, min, max))
    return f"{middle} ({lowest} to {highest})"


def _number(metric: Metric, value: float) -> str:
    return f"{value:,.{metric.decimals}f}"
