"""What `load_configured_corpus` keeps when the run has an answer policy."""

import pytest

from ra2fd_jax.config.sections import DataSection, ModelSection
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.pipeline.inputs.corpus_loading import load_configured_corpus
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.storage.files import write_json_lines

LONG_ANSWER = " ".join(f"Rule {number} applies." for number in range(1000))


@pytest.fixture
def load_corpus(tmp_path):
    (tmp_path / "faq.md").write_text(f"## Gym?\nYes.\n## Rules?\n{LONG_ANSWER}")

    def load_own_data(model_name, has_policy=False, **data_options):
        return load_configured_corpus(
            DataSection(name="own_data", knowledge=str(tmp_path / "faq.md"), **data_options),
            ModelSection(name=model_name),
            RetrieverConfig(),
            with_passages=False,
            splits_with_choices=(),
            has_policy=has_policy,
        )

    return load_own_data


def test_lookup_loads_no_generator_and_reads_the_question_files(load_corpus, tmp_path, monkeypatch):
    monkeypatch.delattr(ModelSpec, "load")
    (test_path := tmp_path / "test.csv").write_text("question,expected\nAny terms?,Rules?")
    (out_of_scope_path := tmp_path / "other.txt").write_text("Pool?")
    corpus = load_corpus("", test_questions=str(test_path), out_of_scope=str(out_of_scope_path))
    assert [turn.knowledge for turn in corpus.train] == ["Yes.", LONG_ANSWER]
    assert corpus.test_questions[0].cited == (corpus.snippets[1],)
    assert corpus.out_of_scope_questions == ("Pool?",)


def test_policy_keeps_what_is_too_long_for_a_generator(load_corpus, tiny_model, tmp_path):
    model_name = tiny_model("bart")
    assert load_corpus(model_name, has_policy=True).train[1].knowledge == LONG_ANSWER
    assert len(load_corpus(model_name).snippets) > 2

    rows = [{"history": [f"Gym {n}?"], "response": "Yes.", "knowledge_id": 1} for n in range(20)]
    rows.append({"history": ["Terms?"], "response": "Many.", "knowledge_id": 2})
    write_json_lines(path := tmp_path / "chats.jsonl", rows)
    corpus = load_corpus(model_name, has_policy=True, dialogues=str(path))
    assert len(corpus.train + corpus.validation + corpus.test) == 20
    assert [turn.history for turn in corpus.oversized_turns] == [("Terms?",)]
