from rich.cells import cell_len

from ra2fd_jax.report.terminal_tables import render_score_tables


def test_metrics_that_no_system_has_are_omitted(report):
    assert render_score_tables(report).splitlines() == [
        "1200 test turns  faithful   KF1  BLEU  copied  s/reply",
        "teacher *            90.0  52.0  17.5    35.0    0.300",
        "baseline             50.0  26.0  12.8     7.7    0.200",
        "student              60.0  32.0  13.9    15.5    0.200",
        "rag                  80.0  44.0  16.0    30.0    0.400",
        "",
        "1200 test turns   R@1",
        "rag              71.0",
        "",
        "* Receives the gold knowledge: an oracle, not deployable.",
    ]


def test_unknown_missing_and_nan_scores_are_aligned():
    systems = {"a": {"foo": 1.0, "quux": float("nan")}, "旅館\x1b": {"quux": -0.01}}
    assert render_score_tables({"test_turns": 2, "systems": systems}).splitlines() == [
        "2 test turns  foo  quux",
        "a             1.0     -",
        "旅館            -   0.0",
    ]


def test_a_wide_table_is_split_without_losing_cells():
    scores = {f"metric_{index}": index + 0.5 for index in range(30)}
    text = render_score_tables(
        {"test_turns": 2, "systems": {"館" * 90: scores | {"m" * 200: 99.0}}}
    )
    assert max(map(cell_len, text.splitlines())) <= 100
    assert text.count("館") == 90 * text.count("2 test turns")
    assert {*scores, *map(str, scores.values()), "99.0"} <= set(text.split())


def test_a_long_name_does_not_separate_kf1_from_the_checks(report):
    checks = dict.fromkeys(("yes_no", "numbers", "entity", "entailed"), 100.0)
    report["systems"] = {"r" * 60 + "/student": report["systems"]["student"] | checks}
    headings = "faithful yes/no numbers entity NLI KF1 BLEU copied s/reply"
    assert " ".join(render_score_tables(report).splitlines()[0].split()[3:]) == headings


def test_names_are_not_parsed_as_markup_and_colors_are_off(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "20")
    systems = {"[red]a[/b] :smile:": {"[/]": 1.0}}
    assert render_score_tables({"test_turns": 2, "systems": systems}).splitlines() == [
        "2 test turns        [/]",
        "[red]a[/b] :smile:  1.0",
    ]


def test_a_report_without_systems_gets_a_message():
    assert render_score_tables({"test_turns": 0, "systems": {}}) == "No system has been evaluated."
