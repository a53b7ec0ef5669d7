"""Creates matplotlib figures, and serializes them as SVG that can be inlined in a page.

Sizes are in pixels. Figures are drawn in the light theme, and `render_svg` replaces its colors with
the variables of theme.css, so that a plot follows the reader's color scheme.
"""

import contextlib
import hashlib
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from ra2fd_jax.report.sanitization import sanitize_for_markup

THEME_CSS = resources.files(__package__).joinpath("templates/theme.css").read_text("utf-8")
# The light theme, by CSS variable name.
COLORS: dict[str, str] = dict(re.findall(r"--(\w+): (#\w{6})", THEME_CSS.partition("@media")[0]))
FONT_SIZE = 13
_PIXELS_PER_INCH = 72  # So that a point, a display unit and an SVG unit are all one pixel.
_XLINK_HREF = "{http://www.w3.org/1999/xlink}href"
_STYLE = {
    "svg.fonttype": "none",  # Text stays selectable, and the browser supplies every script.
    "svg.hashsalt": "ra2fd",  # Otherwise element ids are random.
    "text.parse_math": False,
    "text.color": COLORS["text"],
    "font.size": FONT_SIZE,
    "font.family": "DejaVu Sans",  # For measuring. It is no narrower than the fonts of theme.css.
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "grid.color": COLORS["border"],
    "grid.linewidth": 1,
    "xtick.color": COLORS["muted"],
    "ytick.color": COLORS["muted"],
    "xtick.bottom": False,
    "ytick.left": False,
}


@contextlib.contextmanager
def use_report_style() -> Iterator[None]:
    """Overrides the caller's matplotlib settings, and restores them on exit."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def create_figure(width: float, height: float) -> Figure:
    """Returns an empty figure. It is not registered with pyplot, so it need not be closed."""
    return Figure((width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH), _PIXELS_PER_INCH)


def add_axes(figure: Figure, box: Bbox) -> Axes:
    """Adds frameless axes that cover `box`, measured from the lower left corner of `figure`."""
    return figure.add_axes(box.transformed(figure.transFigure.inverted()).bounds, frame_on=False)


def compute_linear_ticks(values: Sequence[float], interval_count: int = 5) -> list[float]:
    """Returns round ticks that enclose `values`, at most about `interval_count` intervals apart."""
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-12):
        # Widened on one side only, so that a score of 0 or 100 stays at the end of its axis.
        margin = abs(high) / 10 or 1
        low, high = (low - margin, high) if high > 0 else (low, high + margin)
    ticks = MaxNLocator(interval_count, steps=[1, 2, 5, 10]).tick_values(low, high)
    return trim_ticks(ticks, low, high)


def trim_ticks(ticks: Sequence[float], low: float, high: float) -> list[float]:
    """Returns the shortest run of `ticks` that encloses [low, high], without rounding error."""
    ticks = [float(f"{tick:.12g}") for tick in ticks]
    first = max((tick for tick in ticks if tick <= low), default=ticks[0])
    last = min((tick for tick in ticks if tick >= high), default=ticks[-1])
    return [tick for tick in ticks if first <= tick <= last]


def render_svg(figure: Figure, description: str, standalone: bool = False) -> str:
    """Returns `figure` as an <svg> element. Call it inside `use_report_style`.

    Args:
        figure: The figure. An artist's `gid` that starts with "." becomes its CSS class.
        description: The text alternative, for screen readers.
        standalone: Whether to embed theme.css, which an inline image gets from its page.
    """
    output = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    FigureCanvasSVG(figure).print_svg(output, metadata=metadata)
    root = ElementTree.fromstring(output.getvalue())
    # matplotlib reuses ids in every figure, and they would collide on one page.
    id_suffix = hashlib.sha256(output.getvalue().encode()).hexdigest()[:8]
    for definitions in root.findall("{*}defs"):  # Clip paths, and a style for the whole page.
        root.remove(definitions)
    for element in root.iter():
        _convert_element(element, id_suffix)
    root.attrib = {
        "xmlns": "http://www.w3.org/2000/svg",
        "class": "plot",
        "width": f"{figure.bbox.width:g}",
        "height": f"{figure.bbox.height:g}",
        "viewBox": root.attrib["viewBox"],
        "role": "img",
        "aria-label": sanitize_for_markup(description),
    }
    if standalone:
        ElementTree.SubElement(root, "style").text = THEME_CSS
    return ElementTree.tostring(root, encoding="unicode")


def _convert_element(element: ElementTree.Element, id_suffix: str) -> None:
    """Removes namespaces, clipping and generated ids, and applies the theme."""
    element.tag = element.tag.rpartition("}")[2]
    attributes = element.attrib
    attributes.pop("clip-path", None)  # A marker at an axis limit is drawn in full.
    if reference := attributes.pop(_XLINK_HREF, None):
        attributes["href"] = reference + id_suffix
    element_id = attributes.pop("id", "")
    if element_id.startswith("."):
        attributes["class"] = element_id[1:]
    elif element_id and element.tag == "path":  # A marker's shape.
        attributes["id"] = element_id + id_suffix
    if style := attributes.get("style"):
        for name, color in COLORS.items():
            style = style.replace(color, f"var(--{name})")
        attributes["style"] = re.sub("font-family: [^;]*(; )?", "", style)
