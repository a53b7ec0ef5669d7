"""Run directories with only a report and predictions, written without a model."""

from ra2fd_jax.storage.files import write_json, write_json_lines


def write_stub_run(directory, turns, replies_by_system):
    """Writes a run in which each system has one reply for each of `turns`."""
    systems = {system: {} for system in replies_by_system}
    write_json(directory / "report.json", {"format": 1, "systems": systems})
    for system, replies in replies_by_system.items():
        rows = [turn | {"prediction": reply} for turn, reply in zip(turns, replies, strict=True)]
        write_json_lines(directory / "predictions" / f"{system}.jsonl", rows)
    return directory
