"""How many times better Klamm does than Kafka, as an SVG."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log2
from statistics import median

from .results import Results
from .throughput import CPU_IN, CPU_OUT, RATE_IN, RATE_OUT
from .workload import Metric, Sample

_LABEL_WIDTH, _PANEL_WIDTH, _GAP, _ROW_HEIGHT, _TOP = 150, 340, 40, 26, 64
_TICKS = (0.5, 1, 2, 4, 8, 16)
_DIRECTIONS = (("in", "#0b62a4"), ("out", "#c45a00"))


@dataclass(frozen=True)
class _Panel:
    title: str
    left: int
    # For each of the directions.
    metrics: tuple[Metric, Metric]
    less_is_better: bool = False

    def x(self, ratio: float) -> float:
        """On a logarithmic scale, whose ends stand for all beyond them."""
        share = log2(ratio / _TICKS[0]) / log2(_TICKS[-1] / _TICKS[0])
        return round(self.left + _PANEL_WIDTH * min(max(share, 0), 1), 1)


_PANELS = (
    _Panel("Records/s: Klamm ÷ Kafka", _LABEL_WIDTH, (RATE_IN, RATE_OUT)),
    _Panel(
        "CPU per GiB: Kafka ÷ Klamm", _LABEL_WIDTH + _PANEL_WIDTH + _GAP, (CPU_IN, CPU_OUT), True
    ),
)


def draw(results: Results) -> str:
    rows = {
        name: (runs["Klamm"], runs["Kafka"])
        for name, runs in results.items()
        if len(runs) == 2 and CPU_IN in runs["Kafka"][0]
    }
    width, bottom = _PANELS[-1].left + _PANEL_WIDTH + _GAP, _TOP + _ROW_HEIGHT * len(rows)
    shapes = [f'<rect width="{width}" height="{bottom + 40}" fill="white"/>']
    for panel in _PANELS:
        shapes += _axis(panel, bottom)
    for number, (name, (klamm, kafka)) in enumerate(rows.items()):
        middle = _TOP + _ROW_HEIGHT * number + _ROW_HEIGHT // 2
        shapes.append(_text(_LABEL_WIDTH - 12, middle + 4, name, "end"))
        for panel in _PANELS:
            shapes += _marks(panel, middle, klamm, kafka)
    legend = " and ".join(f'<tspan fill="{colour}">● {way}</tspan>' for way, colour in _DIRECTIONS)
    legend += ". Right of 1, Klamm is ahead. Dots compare medians, and lines the extreme runs."
    shapes.append(_text(width / 2, bottom + 26, legend))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 40}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])


def _axis(panel: _Panel, bottom: int) -> Iterator[str]:
    yield _text(panel.left + _PANEL_WIDTH / 2, 26, panel.title)
    for tick in _TICKS:
        x, colour = panel.x(tick), "#333" if tick == 1 else "#ddd"
        yield _text(x, _TOP - 8, f"{tick}{'+' * (tick == _TICKS[-1])}")
        yield f'<path d="M{x} {_TOP}V{bottom}" stroke="{colour}"/>'


def _marks(
    panel: _Panel, middle: int, klamm: Sequence[Sample], kafka: Sequence[Sample]
) -> Iterator[str]:
    sides = (kafka, klamm) if panel.less_is_better else (klamm, kafka)
    for metric, (_, colour), y in zip(
        panel.metrics, _DIRECTIONS, (middle - 4, middle + 4), strict=True
    ):
        above, below = ([run[metric] for run in runs] for runs in sides)
        least, most = panel.x(min(above) / max(below)), panel.x(max(above) / min(below))
        yield f'<path d="M{least} {y}H{most}" stroke="{colour}"/>'
        x = panel.x(median(above) / median(below))
        yield f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'
