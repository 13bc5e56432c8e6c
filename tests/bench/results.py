"""The latest samples of each workload, kept so that a plot can span several commands."""

import json
from dataclasses import astuple
from pathlib import Path

from .workload import Metric, Sample

# By workload, and then by broker.
Results = dict[str, dict[str, list[Sample]]]


def load(file: Path) -> Results:
    stored = json.loads(file.read_text()) if file.exists() else {}
    return {
        workload: {
            broker: [{Metric(*metric): figure for metric, figure in run} for run in runs]
            for broker, runs in brokers.items()
        }
        for workload, brokers in stored.items()
    }


def add(file: Path, workload: str, samples: dict[str, list[Sample]]) -> None:
    stored = json.loads(file.read_text()) if file.exists() else {}
    stored[workload] = {
        broker: [[(astuple(metric), run[metric]) for metric in run] for run in runs]
        for broker, runs in samples.items()
    }
    file.write_text(json.dumps(stored))
