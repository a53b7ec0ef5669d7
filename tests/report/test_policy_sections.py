"""The parts of the page and of the terminal tables that describe an answer policy."""

import pytest

from ra2fd_jax.report.html_page import render_page
from ra2fd_jax.report.terminal_tables import render_score_tables

MARKUP = "<img src=x>"


@pytest.fixture
def policy_report(report):
    def make_scores(right):
        return {"right": right, "wrong": 90 - right, "declined": 10.0}

    entry = {"id": MARKUP, "entity": MARKUP, "question": MARKUP}
    points = [
        {"threshold": threshold, "coverage": 100 * (1 - threshold), "wrong": 0.0, "right": 50.0}
        for threshold in (0.3, 0.6)
    ]
    report["systems"] |= {"export": make_scores(85.0), "lookup": make_scores(70.0)}
    report["groups"]["test_questions"] = {
        "turns": 30,
        "systems": {name: make_scores(61.5) for name in report["systems"]},
        "intervals": {},
        "differences": [
            {"system": "lookup", "versus": "export", "scores": {"right": [-12.0, -20.0, -4.0]}}
        ],
    }
    return report | {
        "warnings": [f"Too few {MARKUP}"],
        "outcomes": {"export": {"stored": 1100, "clarification": 100}},
        "threshold_curves": {"export": {"threshold": 0.6, "turns": 30, "points": points}},
        "confused_entries": {
            "export": [{"expected": None, "given": entry, "count": 2, "example": MARKUP}]
        },
        "similar_entries": [{"entries": [entry, entry], "similarity": 0.9}],
    }


def test_the_summary_is_of_the_test_questions(policy_report):
    page = render_page(policy_report)
    summary = page.partition('<section id="summary">')[2].partition("</section>")[0]
    assert "your 30 test questions" in summary
    assert "61.5" in summary
    assert "85.0" not in summary
    assert "“right” is 12.0 points higher (+4.0 to +20.0)" in summary


def test_the_current_threshold_is_marked_and_all_text_is_escaped(policy_report):
    page = render_page(policy_report)
    assert '<g class="current">' in page
    assert "export at its threshold of 0.6: 40.0% answered" in page
    assert MARKUP not in page


def test_the_terminal_shows_the_test_questions_first(policy_report):
    text = render_score_tables(policy_report)
    assert text.startswith("30 test questions")
    assert ["export", "1100", "0", "100", "0", "0"] in map(str.split, text.splitlines())
