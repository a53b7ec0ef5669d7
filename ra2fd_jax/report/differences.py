"""Orders the paired differences between systems by their relevance to choosing a system."""

from typing import Any, NamedTuple

from ra2fd_jax.report.systems import get_role, split_system_name

_PRIMARY_PAIR_COUNT = 6


class PairedDifference(NamedTuple):
    """The scores of `system` minus those of `versus`, as [difference, low, high] by metric."""

    system: str
    versus: str
    scores: dict[str, list[float]]

    def swap_systems(self) -> "PairedDifference":
        """Returns `versus` minus `system`."""
        scores = {
            metric: [-difference, -high, -low]
            for metric, (difference, low, high) in self.scores.items()
        }
        return PairedDifference(self.versus, self.system, scores)


def rank_differences(
    report: dict[str, Any], best_systems: list[str]
) -> tuple[list[PairedDifference], list[PairedDifference]]:
    """Returns the most relevant pairs and the rest. A pair is swapped if that ranks it higher."""

    def get_rank(pair: PairedDifference) -> int:
        run, system = split_system_name(pair.system)
        other_run, other_system = split_system_name(pair.versus)
        is_student = system == "student" and run == other_run
        is_export = system == "export" and run == other_run
        criteria = [
            is_export and other_system == "lookup",
            is_export and other_system == "student",
            [pair.system, pair.versus] == best_systems,
            is_student and other_system == "baseline",
            system == other_system and get_role(system) != "oracle",
            is_student and get_role(other_system) == "retrieval",
            is_student,
            run == other_run and "oracle" not in (get_role(system), get_role(other_system)),
            True,
        ]
        return criteria.index(True)

    pairs = [
        PairedDifference(entry["system"], entry["versus"], entry["scores"])
        for entry in report.get("differences", [])
    ]
    pairs = sorted((min(pair, pair.swap_systems(), key=get_rank) for pair in pairs), key=get_rank)
    return pairs[:_PRIMARY_PAIR_COUNT], pairs[_PRIMARY_PAIR_COUNT:]


def list_export_differences(results: dict[str, Any]) -> list[PairedDifference]:
    """Returns each run's export minus its lookup, for a report or one of its groups."""
    primary_pairs, other_pairs = rank_differences(results, [])
    return [
        pair
        for pair in primary_pairs + other_pairs
        if split_system_name(pair.system)[1] == "export"
        and split_system_name(pair.versus) == (split_system_name(pair.system)[0], "lookup")
    ]


def get_direction(low: float, high: float) -> str:
    """Returns "higher" or "lower" if the interval [low, high] excludes zero, and otherwise ""."""
    return "higher" if low > 0 else "lower" if high < 0 else ""
