"""The plot of wrong answers against coverage, as each system's threshold moves."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ra2fd_jax.report import figures
from ra2fd_jax.report.figures import COLORS
from ra2fd_jax.report.systems import get_role

# In pixels. The plot fits a phone at almost full size.
_WIDTH, _HEIGHT = 400, 320
_AXES_BOX = Bbox.from_extents(40, 44, 380, 284)
_X_TICKS = (0, 20, 40, 60, 80, 100)
# By role. The markers are those of tables.html's icons.
_STYLES: dict[str, dict[str, Any]] = {
    "retrieval": {"marker": "s", "color": COLORS["retrieval"]},
    "other": {"marker": "^", "color": COLORS["muted"], "linestyle": "--"},
}


def render_coverage_plot(curves: dict[str, dict[str, Any]]) -> str:
    """Returns an <svg> element for one run's values of `report["threshold_curves"]`."""
    wrong_rates = [point["wrong"] for curve in curves.values() for point in curve["points"]]
    y_ticks = figures.compute_linear_ticks([0, 1, *wrong_rates])
    with figures.use_report_style():
        figure = figures.create_figure(_WIDTH, _HEIGHT)
        axes = figures.add_axes(figure, _AXES_BOX)
        axes.set(xlim=(0, 100), ylim=(0, y_ticks[-1]), xticks=_X_TICKS)
        axes.set_yticks(y_ticks, [f"{tick:g}" for tick in y_ticks])
        axes.grid()
        axes.set_xlabel("Coverage: questions that get an answer, %", color=COLORS["muted"])
        figure.text(0.01, 0.95, "Questions that get a wrong answer, %", weight="bold")
        descriptions = [_draw_curve(axes, name, curve) for name, curve in curves.items()]
        description = " ".join(["Wrong answers against coverage.", *descriptions])
        return figures.render_svg(figure, description)


def _draw_curve(axes: Axes, name: str, curve: dict[str, Any]) -> str:
    """Returns the text alternative of the curve."""
    style, points = _STYLES.get(get_role(name), _STYLES["other"]), curve["points"]
    coverages, wrong_rates = ([point[key] for point in points] for key in ("coverage", "wrong"))
    axes.plot(coverages, wrong_rates, markersize=4, gid=".series", **style)
    current = next(point for point in points if point["threshold"] == curve["threshold"])
    ring_style = {"markerfacecolor": "none", "markeredgewidth": 2, "color": style["color"]}
    axes.plot(current["coverage"], current["wrong"], "o", ms=15, gid=".current", **ring_style)
    return (
        f"{name} at its threshold of {curve['threshold']:g}: {current['coverage']:.1f}% answered, "
        f"{current['wrong']:.1f}% wrong."
    )
