import pytest


@pytest.fixture
def report():
    """The contents of a report.json, with invented values."""
    metrics = ("faithful", "kf1", "bleu", "copied", "seconds_per_reply")
    systems = {
        "teacher": dict(zip(metrics, (90.0, 52.0, 17.5, 35.0, 0.3), strict=True)),
        "baseline": dict(zip(metrics, (50.0, 26.0, 12.8, 7.7, 0.2), strict=True)),
        "student": dict(zip(metrics, (60.0, 32.0, 13.9, 15.5, 0.2), strict=True)),
        "rag": dict(zip(metrics, (80.0, 44.0, 16.0, 30.0, 0.4), strict=True)) | {"r@1": 71.0},
    }
    pairs = [("teacher", "baseline"), ("baseline", "student"), ("rag", "student")]
    return {
        "format": 1,
        "title": "Inns",
        "data": {"name": "faq", "test_split": "test", "limit": 0},
        "test_turns": 1200,
        "systems": systems,
        "intervals": {"student": {"faithful": [55.0, 70.0], "kf1": [31.0, 33.5]}},
        "differences": [
            {
                "system": system,
                "versus": versus,
                "scores": {
                    metric: [
                        systems[system][metric] - systems[versus][metric] + offset
                        for offset in (0, -2, 3)
                    ]
                    for metric in ("faithful", "bleu")
                },
            }
            for system, versus in pairs
        ],
        "groups": {
            "unseen": {
                "turns": 200,
                "systems": {"student": {"faithful": 41.0}},
                "intervals": {"student": {"faithful": [35.0, 47.0]}},
            }
        },
        "worst": {
            "rag": [
                {
                    "turn": 7,
                    "history": ["Hello.", "Good day.", "Any pets?"],
                    "knowledge": "No pets.",
                    "response": "Sorry, no.",
                    "prediction": "Yes.",
                    "retrieved": "Bikes are welcome.",
                    "failed": ["yes_no"],
                    "kf1": 0.0,
                }
            ]
        },
        "training": {
            "student": {
                "examples": 900,
                "best_step": 10,
                "metric": "bleu",
                "epochs": [{"step": 10, "bleu": 14.0}, {"step": 40, "bleu": 12.0}],
                "curves": {"loss": [[0, 3.0], [20, 2.0], [40, 1.0]], "contrastive": []},
            }
        },
        "hardware": dict.fromkeys(systems, "1 x cpu"),
        "scorers": {name: {"sacrebleu": "2.6.0"} for name in systems},
        "notes": ["Some turns were truncated."],
    }
