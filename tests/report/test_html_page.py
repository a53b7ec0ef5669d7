import json
import subprocess
import sys

import pytest
from lxml import html

from ra2fd_jax.report.differences import rank_differences
from ra2fd_jax.report.html_page import render_page


def select_texts(page, xpath):
    nodes = html.fromstring(page).xpath(xpath)
    texts = (node if isinstance(node, str) else node.text_content() for node in nodes)
    return [" ".join(text.split()) for text in texts]


def test_scores_are_shown_with_their_intervals(report):
    rows = "(//*[@id='scores']//table)[1]//tr"
    page = render_page(report)
    assert select_texts(page, f"{rows}[th='student']/td") == [
        "60.0 55.0\N{EN DASH}70.0",
        "32.0 31.0\N{EN DASH}33.5",
        "13.9",
        "15.5",
        "0.200",
    ]
    assert select_texts(page, f"{rows}/th[@scope='row']")[0] == "teacher oracle, not deployable"
    assert select_texts(page, "//*[@id='groups']//td") == ["41.0 35.0\N{EN DASH}47.0"]


def test_the_summary_compares_the_best_systems_with_and_without_retrieval(report):
    page = render_page(report)
    assert select_texts(page, "//*[@id='summary']//h3") == ["student", "rag"]
    assert select_texts(page, "//*[@id='summary']//dd")[1] == "41.0 35.0\N{EN DASH}47.0"
    assert select_texts(page, "//*[@id='summary']/p[strong]") == [
        "The system with retrieval scores 20.0 points higher. "
        "The 95% confidence interval of the gain with retrieval is 18.0 to 23.0."
    ]


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        ([-4.0, -6.0, -1.0], "The system with retrieval scores 4.0 points lower."),
        (
            [2.0, 0.0, 4.0],
            "The difference between the two systems is not statistically significant.",
        ),
    ],
)
def test_the_summary_reports_a_negative_or_insignificant_gain(report, gain, expected):
    report["differences"][2]["scores"]["faithful"] = gain
    page = render_page(report)
    assert select_texts(page, "//*[@id='summary']//strong") == [expected]


def test_differences_are_swapped_ranked_and_highlighted(report):
    body = "//*[@id='differences']//tbody"
    page = render_page(report)
    assert select_texts(page, f"{body}//th") == [
        "student minus rag",
        "student minus baseline",
        "teacher minus baseline",
    ]
    assert select_texts(page, f"{body}/tr[1]/td")[0] == "-20.0 -23.0 to -18.0"
    assert select_texts(page, f"{body}/tr[position() < 3]/td/@class") == [
        "lower",
        "lower",
        "higher",
        "",
    ]


def test_compared_runs_rank_corresponding_systems_first():
    names = [f"{run}/{system}" for run in "ab" for system in ("teacher", "baseline", "student")]
    differences = [
        {"system": system, "versus": versus, "scores": {}}
        for index, system in enumerate(names)
        for versus in names[index + 1 :]
    ]
    primary_pairs, other_pairs = rank_differences({"differences": differences}, ["a/student"])
    assert [pair[:2] for pair in primary_pairs[:4]] == [
        ("a/student", "a/baseline"),
        ("b/student", "b/baseline"),
        ("a/baseline", "b/baseline"),
        ("a/student", "b/student"),
    ]
    assert (len(primary_pairs), len(other_pairs)) == (6, 9)


def test_a_worst_reply_is_shown_with_its_dialogue_and_knowledge(report):
    page = render_page(report)
    assert list(
        zip(select_texts(page, "//article//dt"), select_texts(page, "//article//dd"), strict=True)
    ) == [
        ("user", "Hello."),
        ("system", "Good day."),
        ("user", "Any pets?"),
        ("reply", "Yes."),
        ("gold knowledge", "No pets."),
        ("retrieved knowledge", "Bikes are welcome."),
        ("reference reply", "Sorry, no."),
    ]
    assert select_texts(page, "//article/p") == ["Turn 7 · KF1 0.0 fails yes/no"]


def test_the_best_epoch_is_named(report):
    page = render_page(report)
    assert select_texts(page, "//*[@id='training']/details/summary") == [
        "student · 900 examples, best epoch 1 of 2"
    ]
    assert len(select_texts(page, "//*[@class='curve']//*[@class='best-step']")) == 2


def test_latencies_from_different_hardware_get_a_warning(report):
    page = render_page(report)
    assert select_texts(page, "//*[@id='setup']//dt") == ["every system"] * 2
    assert not select_texts(page, "//*[@id='latency']//strong")
    report["hardware"]["rag"] = "1 x gpu"
    page = render_page(report)
    assert select_texts(page, "//*[@id='setup']/dl[1]/dt") == ["teacher, baseline, student", "rag"]
    assert "different hardware" in select_texts(page, "//*[@id='latency']//strong")[0]


def test_the_page_has_no_scripts_or_external_resources(report):
    page = render_page(report)
    (policy,) = select_texts(page, "//meta[@http-equiv='Content-Security-Policy']/@content")
    assert policy.startswith("default-src 'none';") and "script" not in policy
    assert not select_texts(page, "//script | //link | //@src") and "url(" not in page
    assert {link.removeprefix("#") for link in select_texts(page, "//@href")} <= {
        *select_texts(page, "//@id")
    }


def test_untrusted_text_is_escaped(report):
    text = '</title></svg><q title="\'">&amp;{{7}} مرحبا\u200d' + "w" * 300
    source = json.dumps(report)
    for word in (
        *("Inns", "faq", "rag", "student", "r@1", "bleu", "loss", "unseen", "yes_no", "1 x cpu"),
        *("2.6.0", "Hello.", "Any pets?", "No pets.", "Yes.", "Some turns were truncated."),
    ):
        source = source.replace(f'"{word}"', json.dumps(f"{word}{text}\x00\x1b\u202e\ud800"))
    report = json.loads(source)
    page = render_page(report)
    assert not {*"\x00\x1b\u202e\ud800"} & {*page}
    assert not select_texts(page, "//q")
    for path, word in [("//h1", "Inns"), ("//article//dd", "Yes."), ("//tbody//bdi", "r")]:
        assert any(
            actual.startswith(word) and text in actual for actual in select_texts(page, path)
        )
    assert text in select_texts(page, "//*[@id='latency']//@aria-label")[0]


def test_a_minimal_report_omits_empty_sections():
    stage = {"examples": 1, "best_step": 1, "epochs": [{"step": 1, "kf1": 0.0}], "curves": {}}
    report = {
        "test_turns": 1,
        "systems": {"teacher": {"kf1": 0.0, "custom": float("nan"), "seconds_per_reply": 0.0}},
        "training": {"teacher": stage},
        "groups": {"unseen": {"turns": 0, "systems": {}, "intervals": {}}},
    }
    page = render_page(report)
    assert select_texts(page, "//section/@id") == ["latency", "scores", "training", "definitions"]
    assert select_texts(page, "(//*[@id='scores']//table)[2]//tr/*[2]") == ["custom", "-"]
    assert len(select_texts(page, "//*[@class='best-point']//use")) == 1


def test_a_report_without_systems_gets_a_message():
    assert select_texts(render_page({"test_turns": 0, "systems": {}}), "//main") == [
        "No system has been evaluated."
    ]


def test_rendering_imports_neither_jax_nor_pyplot():
    code = """
import sys
from ra2fd_jax.report import html_page, terminal_tables
sys.exit("jax" in sys.modules or "matplotlib.pyplot" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
