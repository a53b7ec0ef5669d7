"""A text survives a round trip through the tokenizer, or the run reports the change."""

import csv
import json
import random
import re
import shutil
import unicodedata
from types import SimpleNamespace

import pytest
import transformers

from ra2fd_jax import Corpus, InputError, ModelSpec, Snippet, Turn, load_config
from ra2fd_jax.data.own_data import read_own_data
from ra2fd_jax.pipeline.inputs.text_check import describe_altered_replies
from ra2fd_jax.pipeline.planning import validate_answer_round_trip
from ra2fd_jax.pipeline.runner import dry_run
from ra2fd_jax.pipeline.task_graph import make_stage_models
from ra2fd_jax.preprocessing.round_trip import find_altered_texts
from ra2fd_jax.preprocessing.tokenizer import Tokenizer

SPACED_TEXTS = ["a .csv file", "is .5 percent", "it 's here , is n't it ?"]


@pytest.fixture
def config(tiny_model, tiny_encoder, tmp_path):
    answers = ["It is .5 percent.", "From {9} to 5.", "Yes,  it\nis.", "Use {it}."]
    with (tmp_path / "faq.csv").open("w", newline="") as file:
        rows = [(f"Is it room {number}?", answer) for number, answer in enumerate(answers)]
        csv.writer(file).writerows([("question", "answer"), *rows])
    overrides = {
        "model.name": tiny_model("t5"),
        "retrieval.methods": "bm25",
        "bi_encoder.name": tiny_encoder(),
        "compose.writer": "",
        "data.knowledge": tmp_path / "faq.csv",
    }
    return load_config("own_data", overrides=overrides)


def validate_answers(config, overrides=None, previous_run=None):
    """Reads the FAQ of `config`, and validates it under `overrides`."""
    corpus = read_own_data(config.data.knowledge, "", config.data.columns, config.data.held_out)
    config = config.with_overrides({"export.fallback": "off"} | (overrides or {}))
    models = make_stage_models(config, corpus)
    return validate_answer_round_trip(config, corpus, models, previous_run)


@pytest.mark.parametrize("kind", ["t5", "bart", "llama", "mistral"])
def test_spaces_before_punctuation_survive_decoding_and_export(tiny_model, tmp_path, kind):
    model_directory = shutil.copytree(tiny_model(kind), tmp_path / "model")
    path = model_directory / "tokenizer_config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"clean_up_tokenization_spaces": True})
    )
    model_spec = ModelSpec.load(str(model_directory))
    targets = model_spec.tokenizer.encode_targets(SPACED_TEXTS)
    model_spec.save(tmp_path / "export")
    exported_tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    assert not exported_tokenizer.clean_up_tokenization_spaces
    for texts in model_spec.tokenizer.decode(targets), exported_tokenizer.decode(targets, True):
        assert [text.strip() for text in texts] == SPACED_TEXTS


@pytest.mark.download
def test_t5_small_alters_only_what_it_cannot_represent():
    tokenizer = Tokenizer("google-t5/t5-small")
    assert tokenizer.decode(tokenizer.encode_targets(SPACED_TEXTS)) == SPACED_TEXTS
    equivalent = ["a  b\n\nc\td ", "9\xa0am", "cafe\u0301", "Wait\u2026", "\ufb01ne", "a\u200bb"]
    altered = {"10⁶ units": "106 units", "½ cup": "12 cup", "under ~5": "under 5", "3 µg": "3 g"}
    result = find_altered_texts(tokenizer, [*altered, *equivalent, *SPACED_TEXTS])
    assert result == dict(enumerate(altered.values()))


@pytest.mark.parametrize("kind", ["t5", "bart", "llama", "mistral"])
def test_screening_by_word_equals_a_round_trip_of_every_text(tiny_model, kind):
    generator = random.Random(0)
    alphabet = "abcdest019.,?'" * 4 + " " * 16 + "\n{½中é"
    texts = ["".join(generator.choices(alphabet, k=generator.randint(1, 20))) for _ in range(400)]
    reference = transformers.AutoTokenizer.from_pretrained(tiny_model(kind))
    decoded = reference.decode(reference(texts).input_ids, skip_special_tokens=True)
    expected = [
        index
        for index, (before, after) in enumerate(zip(texts, decoded, strict=True))
        if before.split() != unicodedata.normalize("NFC", after).split()
    ]
    assert bool(expected) == (kind in ("t5", "llama"))  # The others are byte-level.
    tokenizer = ModelSpec.load(tiny_model(kind)).tokenizer
    assert list(find_altered_texts(tokenizer, texts)) == expected


@pytest.mark.parametrize(("student_kind", "teacher_kind"), [("t5", "bart"), ("bart", "t5")])
def test_an_altered_answer_is_an_error_without_a_policy(
    config, tiny_model, student_kind, teacher_kind
):
    overrides = {"model.name": tiny_model(student_kind), "model.teacher": tiny_model(teacher_kind)}
    with pytest.raises(InputError) as raised:
        validate_answers(config, overrides)
    for expected in (
        f"{tiny_model('t5')}: the tokenizer alters 2 of 4 FAQ answers",
        'faq.csv, line 3, where "From {9} to 5." becomes "From 9 to 5."',
        "facebook/bart-base",
        "--config.data.allow_altered_text=True",
    ):
        assert expected in str(raised.value)


def test_an_update_validates_only_new_answers_and_advises_a_new_run(config):
    changes = SimpleNamespace(kept=[Snippet("Is it room 1?", "From {9} to 5.")])
    with pytest.raises(InputError, match=r"alters 1 of 3 .*Use \{it\}.*train a new run"):
        validate_answers(config, previous_run=SimpleNamespace(changes=changes))


def test_a_lossless_tokenizer_and_a_benchmark_pass(config, tiny_model):
    assert validate_answers(config, {"data.name": "dstc9", "data.knowledge": ""}) is None
    assert validate_answers(config, {"model.name": tiny_model("bart")}) is None


def test_allowed_alterations_are_counted_in_the_summary(config, tmp_path):
    config = config.with_overrides({"data.allow_altered_text": True, "export.fallback": "off"})
    assert validate_answers(config) is None
    summary = dry_run(config, tmp_path / "run")
    assert f"alters 2 of 4 FAQ answers (the first: {tmp_path}/faq.csv, line 3," in summary


def test_altered_and_long_answers_do_not_stop_a_run_with_a_policy(config, tmp_path):
    with (tmp_path / "faq.csv").open("a") as file:
        file.write(f"Terms?,{'word ' * 5000}\n")
    summary = dry_run(config, tmp_path / "run")
    assert re.search("alters 2 of 5 FAQ answers .* serves their stored text", summary)
    assert re.search(r"1 answers exceed 128 tokens .* serves their stored text", summary)
    assert "Left out" not in summary


def test_a_long_reply_is_excerpted_around_its_first_change(tiny_model):
    replies = ["Yes.", "word " * 100 + "a {b} c" + " word" * 100]
    turns = [Turn(("Hi",), "", reply, f"line {number}") for number, reply in enumerate(replies, 1)]
    description = describe_altered_replies(Tokenizer(tiny_model("t5")), Corpus(turns, [], []))
    assert "alters 1 of 2 replies (the first: line 2," in description
    assert "a {b} c" in description and "a b c" in description and len(description) < 300
