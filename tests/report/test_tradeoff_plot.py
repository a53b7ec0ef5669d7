import itertools
import random
from xml.etree import ElementTree

import matplotlib
import pytest

from ra2fd_jax.report.figures import compute_linear_ticks, use_report_style
from ra2fd_jax.report.tradeoff_plot import (
    compute_latency_ticks,
    draw_tradeoff_figure,
    render_tradeoff_svg,
)


def extract_texts(report):
    root = ElementTree.fromstring(render_tradeoff_svg(report))
    return [element.text for element in root.iterfind(".//{*}text")]


def find_artists(axes, css_class):
    return axes.findobj(lambda artist: artist.get_gid() == f".{css_class}")


@pytest.fixture
def report_style():
    with use_report_style():
        yield


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([26.5, 52.7], [20, 30, 40, 50, 60]),
        ([100, 100], [90, 92, 94, 96, 98, 100]),
        ([0], [0, 0.2, 0.4, 0.6, 0.8, 1]),
        ([-3, 4], [-4, -2, 0, 2, 4]),
    ],
)
def test_linear_ticks_are_round_and_enclose_the_values(values, expected):
    assert compute_linear_ticks(values) == expected


@pytest.mark.parametrize(
    ("latencies", "ticks", "is_logarithmic"),
    [
        ([0.26, 0.31], [0, 0.1, 0.2, 0.3, 0.4], False),
        ([0, 40], [0, 10, 20, 30, 40], False),
        ([0.26, 9], [0.2, 0.5, 1, 2, 5, 10], True),
        ([0.02, 300], [0.01, 0.1, 1, 10, 100, 1000], True),
    ],
)
def test_latency_ticks_start_at_zero_or_are_logarithmic(latencies, ticks, is_logarithmic):
    assert compute_latency_ticks(latencies) == (ticks, is_logarithmic)


def test_markers_and_intervals_are_at_their_values(report, report_style):
    axes, _ = draw_tradeoff_figure(report).axes
    assert find_artists(axes, "marker")[2].get_xydata().tolist() == [[0.2, 60]]
    (interval,) = find_artists(axes, "interval")
    assert interval.get_xydata().tolist() == [[0.2, 55], [0.2, 70]]
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 0.4), (50, 90))
    labels = [label.get_text() for label in find_artists(axes, "label")]
    assert labels == ["teacher", "baseline", "student", "rag"]


def test_a_slow_system_makes_the_latency_axis_logarithmic(report, report_style):
    assert "seconds per reply" in extract_texts(report)
    report["systems"]["rag"]["seconds_per_reply"] = 20.0
    axes, _ = draw_tradeoff_figure(report).axes
    assert axes.get_xscale() == "log"
    marker, label = (find_artists(axes, css_class)[3] for css_class in ("marker", "label"))
    assert label.get_window_extent().padded(15).overlaps(marker.get_window_extent())
    assert "seconds per reply, log scale" in extract_texts(report)


@pytest.mark.parametrize("value_range", [0, 1, 30])
@pytest.mark.parametrize("name_format", ["r{}/rag", "a_run_with_a_very_long_name_{}/student"])
def test_labels_are_inside_the_panel_and_overlap_nothing(name_format, value_range, report_style):
    rng = random.Random(0)
    systems = {
        name_format.format(index): {
            "kf1": 100 - value_range * rng.random(),
            "seconds_per_reply": 1 + value_range * rng.random(),
        }
        for index in range(24)
    }
    figure = draw_tradeoff_figure({"systems": systems})
    (axes,) = figure.axes
    labels = find_artists(axes, "label")
    label_texts = [label.get_text() for label in labels]
    assert label_texts in (list(systems), [str(number) for number in range(1, 25)])
    assert set(systems) <= {*label_texts, *(text.get_text() for text in figure.texts)}
    boxes = [label.get_window_extent() for label in labels]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    title_box = figure.texts[0].get_window_extent()
    marker_boxes = [marker.get_window_extent() for marker in find_artists(axes, "marker")]
    for box in boxes:
        assert axes.bbox.x0 <= box.x0 < box.x1 <= figure.bbox.x1
        assert axes.bbox.y0 - 1 <= box.y0 < box.y1 <= title_box.y0
        assert box.count_overlaps(marker_boxes) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ('<b>"&\x00\ud800نعم', '<b>"&  نعم'),
        (r"$\bad{$ 旅館", r"$\bad{$ 旅館"),
        ("#0067a5", "#0067a5"),
    ],
)
def test_names_are_not_parsed_as_markup_or_mathtext(name, expected):
    assert expected in extract_texts({"systems": {name: {"kf1": 1.0, "seconds_per_reply": 1.0}}})


@pytest.mark.parametrize("systems", [{}, {"a": {"kf1": float("nan"), "seconds_per_reply": 1.0}}])
def test_a_report_without_points_gets_a_message(systems):
    assert extract_texts({"systems": systems}) == ["No system has both a score and a latency."]


def test_the_callers_matplotlib_settings_are_neither_used_nor_changed(report):
    expected = render_tradeoff_svg(report)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        settings = matplotlib.rcParams.copy()
        assert render_tradeoff_svg(report) == expected
        assert matplotlib.rcParams.copy() == settings
