"""Small line charts of a training stage's validation score and losses, each on its own scale."""

from typing import Any, NamedTuple

from matplotlib.transforms import Bbox

from ra2fd_jax.report import figures
from ra2fd_jax.report.columns import get_column, is_finite_number
from ra2fd_jax.report.figures import COLORS

# In pixels. Two charts fit side by side on a phone.
_WIDTH, _HEIGHT = 210, 140
_AXES_BOX = Bbox.from_extents(48, 24, 202, 130)
_FONT_SIZE = 12


class Curve(NamedTuple):
    """A chart's title and its <svg> element."""

    title: str
    svg: str


def render_training_curves(stage: dict[str, Any]) -> list[Curve]:
    """Renders the validation score that selects the checkpoint, and then each non-empty curve.

    Args:
        stage: A value of `report["training"]`. Its charts share one step axis.
    """
    metric, best_step = stage.get("metric", "kf1"), stage.get("best_step")
    validation_title = f"validation {get_column(metric).heading}"
    validation_points = [(epoch["step"], epoch.get(metric)) for epoch in stage["epochs"]]
    points_by_title = {
        title: finite_points
        for title, points in {
            validation_title: validation_points,
            **stage.get("curves", {}),
        }.items()
        if (finite_points := [(step, value) for step, value in points if is_finite_number(value)])
    }
    all_steps = [step for points in points_by_title.values() for step, _ in points]
    last_step = max([1, best_step or 0, *all_steps])
    curves = []
    with figures.use_report_style():
        # Creating axes and ticks takes longer than drawing them, so the charts share one figure.
        figure = figures.create_figure(_WIDTH, _HEIGHT)
        axes = figures.add_axes(figure, _AXES_BOX)
        axes.set_xlim(0, last_step)
        axes.xaxis.set_visible(False)
        axes.grid(axis="y")
        axes.tick_params(labelsize=_FONT_SIZE, pad=3)
        for x, text, alignment in (0, "0", "left"), (1, f"step {last_step:,}", "right"):
            style: dict[str, Any] = {"ha": alignment, "size": _FONT_SIZE, "color": COLORS["muted"]}
            axes.text(x, -0.17, text, transform=axes.transAxes, **style)
        if best_step is not None:
            axes.axvline(best_step, color=COLORS["text"], lw=1, dashes=(4, 3), gid=".best-step")
        color = COLORS["no_retrieval"]
        (line,) = axes.plot([], [], color=color, markersize=4, gid=".series")
        (best_marker,) = axes.plot([], [], "o", color=color, markersize=9, gid=".best-point")
        for title, points in points_by_title.items():
            steps, values = zip(*points, strict=True)
            ticks = figures.compute_linear_ticks(values, interval_count=3)
            axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.set_ylim(ticks[0], ticks[-1])
            has_markers = title == validation_title or len(points) == 1
            line.set(data=(steps, values), marker="o" if has_markers else "")
            best_points = [point for point in points if point[0] == best_step and has_markers]
            best_marker.set_data([x for x, _ in best_points], [y for _, y in best_points])
            description = f"{title}: from {values[0]:.3g} to {values[-1]:.3g}"
            curves.append(Curve(title, figures.render_svg(figure, description)))
    return curves
