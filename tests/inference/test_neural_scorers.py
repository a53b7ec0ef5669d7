import json

import bert_score
import pytest

from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.neural_scorers import BertScorer, EntailmentScorer
from tests import tiny_models
from tests.tiny_encoders import compute_reference_outputs

ROWS = [json.loads(line) for line in tiny_models.DEMO_TEXT.splitlines()[:24]]
TURNS = [Turn(("Hello?",), row["knowledge"]) for row in ROWS]
REPLIES = [row["response"] for row in ROWS]


def test_bertscore_matches_the_bert_score_package(tiny_encoder):
    name, knowledge = tiny_encoder("roberta"), [turn.knowledge for turn in TURNS]
    *_, expected_f1 = bert_score.score(REPLIES, knowledge, name, num_layers=1, device="cpu")
    scorer = BertScorer(name, 1, "float32")
    expected = (100 * expected_f1).tolist()
    assert scorer.compute_scores(REPLIES, TURNS) == pytest.approx(expected, abs=1e-3)
    assert scorer.compute_scores(["", " .", knowledge[2]], TURNS[:3]) == pytest.approx([0, 0, 100])


def test_entailment_is_the_top_label_for_the_claims_of_a_reply(tiny_encoder):
    claims = [turn.knowledge for turn in TURNS[::-1]]
    pairs = [(turn.knowledge, claim) for turn, claim in zip(TURNS, claims, strict=True)]
    replies = [f"{claim} Anything else?" for claim in claims]
    entailed_count = 0
    for labels in ("ENTAILMENT", "neutral"), ("neutral", "entailment"):
        name = tiny_encoder("roberta", labels=labels)
        reference_scores = compute_reference_outputs(name, pairs)
        expected = [labels[scores.argmax()] != "neutral" for scores in reference_scores]
        scorer = EntailmentScorer(name, "float32")
        assert scorer.predict_entailment(replies, TURNS) == expected
        assert scorer.predict_entailment(["", "Anything else?"], TURNS[:2]) == [False, False]
        entailed_count += sum(expected)
    assert entailed_count == len(TURNS)


def test_model_without_an_entailment_label_is_rejected(tiny_encoder):
    with pytest.raises(InputError, match="not an NLI model"):
        EntailmentScorer(tiny_encoder(labels=("score",)))


@pytest.mark.download
def test_default_nli_model_detects_negation():
    cited = (Snippet("Pets?", "Pets are not allowed.", "Maple Inn"),)
    turn = Turn(("Can I bring my dog?",), "Pets are not allowed.", cited=cited)
    replies = ["No, the Maple Inn does not allow pets.", "Yes, the Maple Inn allows pets."]
    scorer = EntailmentScorer("cross-encoder/nli-MiniLM2-L6-H768")
    assert scorer.predict_entailment(replies, [turn] * 2) == [True, False]
