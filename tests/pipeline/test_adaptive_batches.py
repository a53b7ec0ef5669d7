import dataclasses

import pytest

from ra2fd_jax.config.sections import ComposeSection, TrainSection
from ra2fd_jax.data.formats.label_files import PseudoLabel
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.pipeline.finetuning import adaptive_batches
from ra2fd_jax.pipeline.finetuning.round_policies import RoundPolicy
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.synthesis.dialogue_generator import DialogueGenerator
from ra2fd_jax.synthesis.learnable_answers import select_learnable_sets
from ra2fd_jax.synthesis.question_sets import ENTRY, QuestionSet
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler

MAX_REPLY_TOKENS = 40
FAQ = SHORT, LONG = [
    Snippet("Pool?", "The pool is open.", id="1"),
    Snippet("Terms?", "The pool is open. " * 20, id="2"),
]


def make_question_sets(faq):
    return [QuestionSet(ENTRY, row, (row.question,), replies=(row.answer,)) for row in faq]


@pytest.fixture
def list_trained_replies(tiny_model, tmp_path, monkeypatch):
    """Returns a function that lists the replies of the first round, and of the real dialogues."""
    replies, tokenize_examples = [], adaptive_batches.tokenize_examples

    def record_replies(model_spec, labels, max_tokens):
        replies.extend(label.candidates[0] for label in labels)
        return tokenize_examples(model_spec, labels, max_tokens)

    def build_batches(faq, version):
        generator = DialogueGenerator(faq, [], [], "No idea.")
        adaptive_batches.AdaptiveBatches(
            [PseudoLabel(Turn(("Well?",), row.answer), (f"See {row.id}.",)) for row in faq],
            1,
            model_spec=ModelSpec.load(tiny_model("bart")),
            sampler=SyntheticSampler(make_question_sets(faq), generator, "No idea.", 0),
            grader=AnswerGrader(faq, "No idea."),
            policy=RoundPolicy(ComposeSection(dialogues=4, version=version), TrainSection()),
            max_reply_tokens=MAX_REPLY_TOKENS,
            seed=0,
            compute_config=ComputeConfig(),
            output_directory=tmp_path,
        )
        return set(replies)

    monkeypatch.setattr(adaptive_batches, "tokenize_examples", record_replies)
    return build_batches


def test_overlong_answer_is_trained_on_only_in_version_1(list_trained_replies, caplog):
    assert list_trained_replies(FAQ, version=2) == {SHORT.answer, "See 1."}
    assert "1 of the student's FAQ rows for an answer of over 40 tokens" in caplog.text
    assert {LONG.answer, "See 2."} < list_trained_replies(FAQ, version=1)
    with pytest.raises(InputError, match="The student has no entry to learn"):
        list_trained_replies([LONG], version=2)


def test_altered_answer_is_omitted_and_altered_reply_is_replaced(tiny_model):
    altered = Snippet("Price?", "It is \u2603.", id="3")
    short_set, altered_set = make_question_sets([SHORT, altered])
    question_sets = [dataclasses.replace(short_set, replies=(altered.answer,)), altered_set]
    tokenizer = ModelSpec.load(tiny_model("t5")).tokenizer
    result = select_learnable_sets(question_sets, tokenizer, MAX_REPLY_TOKENS)
    assert (result.question_sets, result.omitted_answers) == ([short_set], {altered.answer})
    assert 'the tokenizer alters (the first: id "3")' in result.notes[0]


def test_further_rows_of_an_entry_add_one_turn_each_to_a_round():
    rows = [dataclasses.replace(SHORT, question=f"Pool {number}?") for number in range(9)]
    for version, expected_size in (1, 72), (2, 16):
        policy = RoundPolicy(
            ComposeSection(dialogues=8, version=version), TrainSection(batch_size=1)
        )
        assert policy.compute_round_size(policy.count_entries(rows), 0, 0) == expected_size
