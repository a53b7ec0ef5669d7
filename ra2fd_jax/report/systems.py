"""Classifies evaluated systems by name. In a comparison of runs, a name is "run/system"."""

from typing import Any

from ra2fd_jax.report.columns import is_finite_number

# An oracle receives the gold knowledge, so its scores are an upper bound.
ROLE_LABELS = {
    "no_retrieval": "no retrieval",
    "retrieval": "with retrieval",
    "oracle": "oracle, not deployable",
    "other": "other",
}
_ROLES_BY_SYSTEM = {
    "teacher": "oracle",
    "student": "no_retrieval",
    "baseline": "no_retrieval",
    "export": "retrieval",
}
# The systems that summarize a run with an answer policy, in the order shown.
POLICY_SYSTEM_DESCRIPTIONS = {
    "export": "The bot as it is served.",
    "student": "The student alone, without the answer policy.",
    "lookup": "The baseline: the answer of the nearest question.",
}
TEST_QUESTIONS_GROUP = "test_questions"  # A key of `report["groups"]`.
_PRIMARY_METRICS = ("right", "faithful", "kf1")  # In order of preference.


def split_system_name(name: str) -> tuple[str, str]:
    """Returns (run, system). The run is empty in the report of a single run."""
    run, _, system = name.rpartition("/")
    return run, system


def get_role(name: str) -> str:
    """Returns the key of `ROLE_LABELS` that applies to the system `name`."""
    _, system = split_system_name(name)
    if system.partition("_")[0] == "rag":
        return "retrieval"
    return _ROLES_BY_SYSTEM.get(system, "other")


def list_policy_systems(report: dict[str, Any]) -> list[str]:
    """Returns the systems of `POLICY_SYSTEM_DESCRIPTIONS`, if any system is an export."""
    names_by_system = {
        system: [name for name in report["systems"] if split_system_name(name)[1] == system]
        for system in POLICY_SYSTEM_DESCRIPTIONS
    }
    if not names_by_system["export"]:
        return []
    return [name for names in names_by_system.values() for name in names]


def find_best_systems(report: dict[str, Any]) -> tuple[str, list[str]]:
    """Returns the primary metric, and the best system on it without retrieval and with it."""
    for metric in _PRIMARY_METRICS:
        values = {
            name: scores[metric]
            for name, scores in report["systems"].items()
            if is_finite_number(scores.get(metric))
        }
        best_systems = [
            max(names, key=values.__getitem__)
            for role in ("no_retrieval", "retrieval")
            if (names := [name for name in values if get_role(name) == role])
        ]
        if best_systems:
            return metric, best_systems
    return "", []
