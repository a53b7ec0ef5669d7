import json

import pytest

from ra2fd_jax.data.formats.label_files import Candidate, PseudoLabel, read_labels, serialize_label
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines

TURN = Turn(("Dogs?",), "No dogs.", "Sorry.")


def test_stored_keys_and_their_order():
    assert json.dumps(serialize_label(TURN, [Candidate("No.", 1.0, 2.0, 4.0)])) == (
        '{"history": ["Dogs?"], "knowledge": "No dogs.", "response": "Sorry.", "candidates": '
        '[{"text": "No.", "score": 7.0, "kf1": 1.0, "bleu": 2.0, "rouge_l": 4.0}]}'
    )


def test_reader_drops_repeated_candidates_and_turns_without_any(tmp_path):
    path, empty_row = tmp_path / "labels.jsonl", serialize_label(TURN, [])
    write_json_lines(path, [empty_row, empty_row | {"candidates": [{"text": t} for t in "bab"]}])
    assert read_labels(path) == [PseudoLabel(TURN, ("b", "a"))]
    write_json_lines(path, [empty_row])
    with pytest.raises(InputError, match="has no turn with a candidate"):
        read_labels(path)
