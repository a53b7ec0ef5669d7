"""Small synthetic data sets, in the layout of each official release."""

import pytest

from ra2fd_jax.storage.files import write_json, write_json_lines


def _make_log(*utterances):
    return [{"speaker": text[0], "text": text[2:]} for text in utterances]


@pytest.fixture
def jsonl_directory(tmp_path):
    for split in ("train", "validation", "test"):
        row = {"history": [f"{split}?"], "knowledge": "Open at 9.", "response": "At nine."}
        write_json_lines(tmp_path / "jsonl" / f"{split}.jsonl", [row])
    return tmp_path / "jsonl"


@pytest.fixture
def dstc9_directory(tmp_path):
    directory = tmp_path / "dstc9"
    knowledge = {
        "hotel": {
            "7": {"name": "MOLE'S HILL-TOP INN", "docs": {"0": {"title": "Dogs?", "body": "No."}}},
            "8": {"name": "SoHo by KLM", "docs": {"0": {"title": "Gym?", "body": "On floor 2."}}},
        },
        "taxi": {"*": {"name": None, "docs": {"3": {"title": "Cards?", "body": "Cash only."}}}},
    }
    logs = [
        _make_log("U A room."),
        _make_log("U Hi.", "U A room.", "S Mole's?", "U Dogs?"),
        _make_log("U Visa?"),
    ]
    labels = [{"target": False}] + [
        {
            "target": True,
            "knowledge": [{"domain": domain, "entity_id": entity, "doc_id": doc}],
            "response": response,
        }
        for domain, entity, doc, response in [("hotel", 7, 0, "Sorry."), ("taxi", "*", 3, "Cash.")]
    ]
    write_json(directory / "data_eval/knowledge.json", knowledge)
    for split in ("data/train", "data/val", "data_eval/test"):
        write_json(directory / split / "logs.json", logs)
        write_json(directory / split / "labels.json", labels)
    return directory


@pytest.fixture
def raw_wow_directory(tmp_path):
    def make_wizard_row(text, checked):
        return {"speaker": "0_Wizard", "text": text, "checked_sentence": checked}

    def make_apprentice_row(text):
        return {"speaker": "1_Apprentice", "text": text}

    wizard_first = [
        make_wizard_row("w1", {"chosen_0": "k1"}),
        make_apprentice_row("a1"),
        make_wizard_row("w2", {"no_passages_used": "no_passages_used"}),
        make_apprentice_row("a2"),
        make_wizard_row("w3", {"self_1": "k3"}),
        make_apprentice_row("a3"),
        make_wizard_row("w4", {"self_2": "k4"}),
    ]
    apprentice_first = [
        make_apprentice_row("a1"),
        make_wizard_row("w1", {}),
        make_apprentice_row("a2"),
    ]
    apprentice_first.append(make_wizard_row("w2", {"partner_0": "k2"}))
    for name in ("train", "valid_random_split", "test_random_split", "test_topic_split"):
        dialogues = [{"chosen_topic": name, "dialog": d} for d in (wizard_first, apprentice_first)]
        write_json(tmp_path / "wow" / f"{name}.json", dialogues)
    return tmp_path / "wow"


@pytest.fixture
def faithdial_directory(tmp_path):
    for name in ("train", "valid", "test", "test_random_split", "test_topic_split"):
        utterances = [
            {"history": history, "knowledge": "k", "response": name, "original_response": None}
            for history in (["u1"], ["s0", "u1", "s1", "u2"])
        ]
        write_json(tmp_path / "faithdial/data" / f"{name}.json", [{"utterances": utterances}])
    return tmp_path / "faithdial"


@pytest.fixture
def make_document():
    """Returns a function that builds a MultiDoc2Dial document from span texts or span fields."""

    def build_document(spans):
        text, by_id = "", {}
        for number, span in enumerate(spans, 1):
            fields = {"text_sp": span} if isinstance(span, str) else span
            start, text = len(text), text + fields["text_sp"]
            by_id[str(number)] = {"start_sp": start, "end_sp": len(text), **fields}
        return {"title": "Boats/Rafts#1", "doc_text": text, "spans": by_id}

    return build_document


@pytest.fixture
def multidoc2dial_directory(tmp_path, make_document):
    directory = tmp_path / "release" / "multidoc2dial"
    documents = {
        "boats": make_document(["a ", "\nb ", " ", "c ", "d ", "e ", "f ", "g "]),
        "torn": make_document([{"text_sp": "hi", "start_sp": 1}]),
    }
    write_json(directory / "multidoc2dial_doc.json", {"doc_data": {"park": documents}})
    for split in ("train", "validation", "test"):
        references = [{"doc_id": "boats", "id_sp": "2"}]
        turns = [
            {"role": "user", "da": "query_solution", "utterance": f"{split}?", "references": []},
            {
                "role": "agent",
                "da": "respond_solution",
                "utterance": "B.",
                "references": references,
            },
        ]
        dialogues = {"dial_data": {"park": [{"dial_id": split, "turns": turns}]}}
        write_json(directory / f"multidoc2dial_dial_{split}.json", dialogues)
    return directory
