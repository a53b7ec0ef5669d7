import re
from xml.etree import ElementTree

import numpy as np

from ra2fd_jax.report.training_curves import render_training_curves


def extract_vertices(curve, css_class):
    """Returns the SVG coordinates of a line, in which y increases downward."""
    path = ElementTree.fromstring(curve.svg).find(f".//*[@class='{css_class}']/{{*}}path")
    return np.array(re.findall(r"[\d.]+", path.get("d")), float).reshape(-1, 2)


def test_curves_share_the_step_axis_and_mark_the_best_step(report):
    score, loss = render_training_curves(report["training"]["student"])
    assert (score.title, loss.title) == ("validation BLEU", "loss")
    top_left, _, bottom_right = extract_vertices(loss, "series")

    def extract_percentages(curve, css_class):
        return 100 * (extract_vertices(curve, css_class) - top_left) / (bottom_right - top_left)

    assert extract_percentages(score, "series").round().tolist() == [[25, 0], [100, 100]]
    assert extract_percentages(loss, "series").round().tolist() == [[0, 0], [50, 50], [100, 100]]
    for curve in (score, loss):
        assert extract_percentages(curve, "best-step").round().tolist() == [[25, 100], [25, 0]]


def test_each_curve_has_only_its_ticks(report):
    stage = report["training"]["student"] | {"curves": {"loss": [[0, 3.0], [40, 0.0]]}}
    texts = [
        [element.text for element in ElementTree.fromstring(curve.svg).iterfind(".//{*}text")]
        for curve in render_training_curves(stage)
    ]
    assert texts == [["12", "13", "14", "0", "step 40"], ["0", "1", "2", "3", "0", "step 40"]]
