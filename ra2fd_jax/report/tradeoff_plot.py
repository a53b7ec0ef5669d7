"""The scatter plot of faithfulness against latency, with one panel for each metric."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator
from matplotlib.transforms import Bbox
from rich.cells import chop_cells

from ra2fd_jax.report import figures
from ra2fd_jax.report.columns import get_column, is_finite_number
from ra2fd_jax.report.figures import COLORS
from ra2fd_jax.report.label_layout import LabelPosition, position_labels
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.report.systems import ROLE_LABELS, get_role

_TITLES = {"faithful": "Replies that pass all checks, %", "kf1": "KF1: overlap with the knowledge"}
_LATENCY_METRIC = "seconds_per_reply"
# A role has a shape as well as a color. tables.html draws the same shapes as icons.
_MARKERS: dict[str, dict[str, Any]] = {
    "no_retrieval": {"marker": "o", "markersize": 9, "color": COLORS["no_retrieval"]},
    "retrieval": {"marker": "s", "markersize": 8, "color": COLORS["retrieval"]},
    "oracle": {
        "marker": "D",
        "markersize": 7.5,
        "color": COLORS["muted"],
        "markerfacecolor": COLORS["background"],
        "markeredgewidth": 1.6,
    },
    "other": {"marker": "^", "markersize": 9, "color": COLORS["muted"]},
}

# In pixels, from the lower left corner of a panel. A panel fits a phone at almost full size.
_PANEL_WIDTH, _PANEL_HEIGHT = 400, 340
_AXES_BOX = Bbox.from_extents(40, 44, 380, 294)
_LABEL_FRAME = np.array([40, 44, 396, 310])
_MARKER_RADIUS = 6
_LABEL_HEIGHT, _LABEL_PADDING, _MAX_LABEL_WIDTH = 15, 2, 150
_MARGIN, _LINE_HEIGHT = 12, 20
_KEY_CHARACTERS_PER_PANEL = 42


class Point(NamedTuple):
    """A system's score, the ends of its confidence interval, and its latency in seconds."""

    system: str
    score: float
    low: float
    high: float
    latency: float


class Panel(NamedTuple):
    """The points of one metric. The axes end at their first and last ticks."""

    title: str
    points: list[Point]
    x_ticks: list[float]
    y_ticks: list[float]
    is_logarithmic: bool


class TradeoffPlot(NamedTuple):
    """The plot as a page shows it.

    Attributes:
        panel_svgs: An <svg> element for each panel.
        roles: The keys of `ROLE_LABELS` to show in the legend.
        numbered_systems: If names do not fit on the plot, the systems labelled 1, 2 and so on.
    """

    panel_svgs: list[str]
    roles: list[str]
    numbered_systems: list[str]


_Labels = list[tuple[str, LabelPosition | None]]  # One for each point of a panel.


class _Layout(NamedTuple):
    panels: list[tuple[Panel, _Labels]]
    roles: list[str]
    numbered_systems: list[str]


def render_tradeoff_panels(report: dict[str, Any]) -> TradeoffPlot:
    """Renders each panel as a separate image, so that a narrow page can stack them."""
    panel_svgs = []
    with figures.use_report_style():
        layout = _compute_layout(report)
        for panel, labels in layout.panels:
            figure = figures.create_figure(_PANEL_WIDTH, _PANEL_HEIGHT)
            _draw_panel(figure, panel, labels, origin=(0, 0))
            panel_svgs.append(figures.render_svg(figure, _describe_panel(panel)))
    return TradeoffPlot(panel_svgs, layout.roles, layout.numbered_systems)


def render_tradeoff_svg(report: dict[str, Any]) -> str:
    """Returns report.svg. It has a legend and a background, so it is legible on any page."""
    with figures.use_report_style():
        figure = draw_tradeoff_figure(report)
        descriptions = [
            "Faithfulness against latency.",
            *map(_describe_panel, _build_panels(report)),
        ]
        return figures.render_svg(figure, " ".join(descriptions), standalone=True) + "\n"


def draw_tradeoff_figure(report: dict[str, Any]) -> Figure:
    """Draws the panels side by side, above their legend. Call it inside `use_report_style`."""
    layout = _compute_layout(report)
    if not layout.panels:
        figure = _create_opaque_figure(_PANEL_WIDTH, 60)
        _add_text(figure, 16, 26, "No system has both a score and a latency.")
        return figure
    panel_count = len(layout.panels)
    key_lines = [
        ("" if line_index else str(number), line)
        for number, system in enumerate(layout.numbered_systems, 1)
        for line_index, line in enumerate(
            chop_cells(replace_unprintable(system), _KEY_CHARACTERS_PER_PANEL * panel_count)
        )
    ]
    legend_columns = 2 * panel_count
    key_top = _MARGIN + _LINE_HEIGHT * len(key_lines)
    legend_top = key_top + _LINE_HEIGHT * (1 + math.ceil(len(layout.roles) / legend_columns))
    width = _MARGIN + (_PANEL_WIDTH + _MARGIN) * panel_count
    figure = _create_opaque_figure(width, legend_top + _PANEL_HEIGHT + 2 * _MARGIN)
    for index, (panel, labels) in enumerate(layout.panels):
        origin = (_MARGIN + (_PANEL_WIDTH + _MARGIN) * index, legend_top + _MARGIN)
        _draw_panel(figure, panel, labels, origin)
    figure.legend(
        [Line2D([], [], linestyle="none", **_MARKERS[role]) for role in layout.roles],
        [ROLE_LABELS[role] for role in layout.roles],
        loc="upper left",
        bbox_to_anchor=(_MARGIN / width, legend_top / figure.bbox.height),
        ncols=legend_columns,
        frameon=False,
        borderaxespad=0,
        handlelength=1,
        handletextpad=0.4,
    )
    caption = "Bars are 95% confidence intervals."
    _add_text(figure, width - 2 * _MARGIN, key_top, caption, ha="right", color=COLORS["muted"])
    for row, (number, line) in enumerate(key_lines, 1):
        y = key_top - _LINE_HEIGHT * row
        _add_text(figure, 32, y, number, ha="right", color=COLORS["muted"])
        _add_text(figure, 40, y, line)
    return figure


def compute_latency_ticks(latencies: list[float]) -> tuple[list[float], bool]:
    """Returns (ticks, is_logarithmic).

    The axis is logarithmic over a tenfold range. Otherwise it starts at zero, so that a small
    difference looks small.
    """
    low, high = min(latencies), max(latencies)
    if low <= 0 or high < 10 * low:
        return figures.compute_linear_ticks([0, *latencies]), False
    locator = LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=100)
    return figures.trim_ticks(locator.tick_values(low / 10, high * 10), low, high), True


def _build_panels(report: dict[str, Any]) -> list[Panel]:
    panels = []
    for metric, title in _TITLES.items():
        points = []
        for system, scores in report["systems"].items():
            score, latency = scores.get(metric), scores.get(_LATENCY_METRIC)
            if is_finite_number(score) and is_finite_number(latency):
                interval = report.get("intervals", {}).get(system, {}).get(metric, ())
                bounds = [score, *filter(is_finite_number, interval)]
                points.append(Point(system, score, min(bounds), max(bounds), latency))
        if points:
            x_ticks, is_logarithmic = compute_latency_ticks([point.latency for point in points])
            bounds = [bound for point in points for bound in (point.low, point.high)]
            y_ticks = figures.compute_linear_ticks(bounds, interval_count=6)
            panels.append(Panel(title, points, x_ticks, y_ticks, is_logarithmic))
    return panels


def _compute_layout(report: dict[str, Any]) -> _Layout:
    """Labels the points with their names if all of those fit, and otherwise with numbers."""
    panels = _build_panels(report)
    plotted_systems = {point.system for panel in panels for point in panel.points}
    systems = [system for system in report["systems"] if system in plotted_systems]
    roles = [role for role in ROLE_LABELS if role in map(get_role, systems)]
    names = {system: replace_unprintable(system) for system in systems}
    if all(_measure_text_width(name) <= _MAX_LABEL_WIDTH for name in names.values()):
        labelled_panels = [(panel, _position_labels(panel, names)) for panel in panels]
        if all(position for _, labels in labelled_panels for _, position in labels):
            return _Layout(labelled_panels, roles, [])
    numbers = {system: str(number) for number, system in enumerate(systems, 1)}
    return _Layout([(panel, _position_labels(panel, numbers)) for panel in panels], roles, systems)


def _position_labels(panel: Panel, text_by_system: dict[str, str]) -> _Labels:
    scale = np.log if panel.is_logarithmic else np.asarray
    latencies = scale([point.latency for point in panel.points])
    x = np.interp(latencies, scale(panel.x_ticks)[[0, -1]], _AXES_BOX.intervalx)
    scores = [(point.score, point.low, point.high) for point in panel.points]
    y, low, high = np.interp(scores, np.take(panel.y_ticks, [0, -1]), _AXES_BOX.intervaly).T
    centers = np.column_stack([x, y])
    marker_boxes = np.hstack([centers - _MARKER_RADIUS, centers + _MARKER_RADIUS])
    obstacles = np.vstack([marker_boxes, np.column_stack([x - 1, low, x + 1, high])])
    texts = [text_by_system[point.system] for point in panel.points]
    sizes = [(_measure_text_width(text) + 2 * _LABEL_PADDING, _LABEL_HEIGHT) for text in texts]
    positions = position_labels(centers, np.array(sizes), obstacles, _LABEL_FRAME)
    return list(zip(texts, positions, strict=True))


def _measure_text_width(text: str) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0]


def _draw_panel(figure: Figure, panel: Panel, labels: _Labels, origin: tuple[int, int]) -> None:
    left, bottom = origin
    axes = figures.add_axes(figure, _AXES_BOX.translated(left, bottom))
    if panel.is_logarithmic:
        axes.set_xscale("log", subs=[])
    axes.set_xticks(panel.x_ticks, [f"{tick:g}" for tick in panel.x_ticks])
    axes.set_yticks(panel.y_ticks, [f"{tick:g}" for tick in panel.y_ticks])
    axes.set_xlim(panel.x_ticks[0], panel.x_ticks[-1])
    axes.set_ylim(panel.y_ticks[0], panel.y_ticks[-1])
    axes.grid()
    _add_text(figure, left + 4, bottom + _PANEL_HEIGHT - 20, panel.title, size=15, weight="bold")
    x_label = "seconds per reply, log scale" if panel.is_logarithmic else "seconds per reply"
    _add_text(figure, left + 210, bottom + 6, x_label, ha="center", color=COLORS["muted"])
    for point, (text, position) in zip(panel.points, labels, strict=True):
        style = _MARKERS[get_role(point.system)]
        axes.plot(point.latency, point.score, zorder=3, gid=".marker", **style)
        if point.low < point.high:
            x, y = [point.latency] * 2, [point.low, point.high]
            axes.plot(x, y, marker="_", linewidth=1.3, color=style["color"], gid=".interval")
        if position:
            _draw_label(axes, point, text, position, np.array(origin))


def _draw_label(
    axes: Axes, point: Point, text: str, position: LabelPosition, origin: np.ndarray
) -> None:
    left, bottom, right, _ = position.box
    x = np.interp(
        position.horizontal_alignment, [0, 1], [left + _LABEL_PADDING, right - _LABEL_PADDING]
    )
    anchors = origin + np.array([position.leader_end, (x, bottom + 3)])
    (end_x, end_y), (text_x, text_y) = axes.transData.inverted().transform(anchors)
    axes.plot([point.latency, end_x], [point.score, end_y], linewidth=0.7, color=COLORS["muted"])
    alignment = {0.0: "left", 1.0: "right"}.get(position.horizontal_alignment, "center")
    axes.text(text_x, text_y, text, ha=alignment, zorder=4, gid=".label")


def _create_opaque_figure(width: int, height: int) -> Figure:
    figure = figures.create_figure(width, height)
    figure.set_facecolor(COLORS["background"])
    return figure


def _add_text(figure: Figure, x: float, y: float, text: str, **style: Any) -> None:
    figure.text(x / figure.bbox.width, y / figure.bbox.height, text, **style)


def _describe_panel(panel: Panel) -> str:
    format_latency = get_column(_LATENCY_METRIC).format
    return f"{panel.title}. " + " ".join(
        f"{point.system}: {point.score:.1f} at {format_latency(point.latency)} s."
        for point in panel.points
    )
