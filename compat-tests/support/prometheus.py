"""A real Prometheus server."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from .network import LOOPBACK, free_port, http_get
from .process import Server


class Prometheus:
    def __init__(self, port: int) -> None:
        self._port = port

    def query(self, expression: str) -> list[float]:
        """The present value of each series that a PromQL expression gives."""
        page = http_get(self._port, "/api/v1/query?" + urlencode({"query": expression}))
        if page is None:
            raise ValueError(f"Prometheus did not answer {expression}")
        return [float(series["value"][1]) for series in json.loads(page)["data"]["result"]]


@contextmanager
def scraping(target_port: int, directory: Path) -> Iterator[Prometheus]:
    """Runs a Prometheus that scrapes /metrics on one port, every second."""
    job = {"job_name": "klamm", "static_configs": [{"targets": [f"{LOOPBACK}:{target_port}"]}]}
    config = directory / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    port = free_port()
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={directory / 'tsdb'}",
        f"--web.listen-address={LOOPBACK}:{port}",
    ]
    server = Server(command, directory / "prometheus.log")
    try:
        server.wait_until("Prometheus is ready", lambda: http_get(port, "/-/ready") is not None)
        yield Prometheus(port)
    finally:
        server.kill()
