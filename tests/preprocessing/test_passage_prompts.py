import dataclasses

import numpy as np
import pytest
import transformers

from ra2fd_jax.data.formats.label_files import PseudoLabel
from ra2fd_jax.data.records import Passage, Prediction, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.pipeline.finetuning.tokenization import tokenize_examples
from ra2fd_jax.preprocessing.batches import ROLE_GROUNDING, ROLE_PASSAGE
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompt_file import PROMPT_FILE, read_prompt_file, write_prompt_file
from ra2fd_jax.preprocessing.span_prefix import SpanPrefix
from ra2fd_jax.preprocessing.tokenizer import Tokenizer

ACTS = ("query_condition", "respond_solution")
SPANS = ("Dogs stay free.", "Cats do not.", "Parking is free.")
TURN = Turn(
    ("Hello", "Hi there", "Any pets?"),
    knowledge="Cats do not. Parking is free.",
    response="No cats.",
    source_location="chats.jsonl, line 3",
    passage=Passage("The Inn", SPANS),
    grounding=(2, 3),
    act="respond_solution",
)
PROMPT = PassagePrompt("spans_act_reply", ACTS)


@pytest.fixture(scope="module", params=["bart", "t5"])
def spec(tiny_model, request):
    return ModelSpec.load(tiny_model(request.param)).with_markers().with_generation_config(PROMPT)


def test_prompt_ids_match_transformers_on_the_documented_text(spec, tmp_path):
    spec.save(tmp_path)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    text = (
        "<q> Any pets?<d> agent: Hi there user: Hello The Inn:"
        "<sp> 1 Dogs stay free.<sp> 2 Cats do not.<sp> 3 Parking is free."
    )
    assert spec.encode_prompts([TURN])[0].ids == reference(text).input_ids
    assert ModelSpec.load(str(tmp_path)).encode_prompts([TURN]) == spec.encode_prompts([TURN])


@pytest.mark.parametrize(
    ("prompt", "expected_target"),
    [
        (PassagePrompt("reply"), "No cats."),
        (PassagePrompt("spans_reply"), "<sp> 2, 3: No cats."),
        (PROMPT, "<sp> 2, 3 respond solution: No cats."),
    ],
)
def test_target_formats_and_source_roles(spec, prompt, expected_target):
    labels = [PseudoLabel(TURN, ("No cats.",))]
    (example,), _ = tokenize_examples(spec.with_generation_config(prompt), labels, 60)
    assert spec.tokenizer.decode([example.labels[0][0]]) == [expected_target]
    grounding_text, other_spans_text = spec.tokenizer.decode(
        example.source[example.roles == role] for role in (ROLE_GROUNDING, ROLE_PASSAGE)
    )
    assert grounding_text == "<sp> 2 Cats do not.<sp> 3 Parking is free."
    assert other_spans_text == "<sp> 1 Dogs stay free."


def test_markers_in_input_text_are_escaped(spec):
    turn = dataclasses.replace(TURN, history=("a <sp> 9 <q>",), passage=Passage("<d>", ("<sp>",)))
    (source,) = spec.encode_prompts([turn])
    assert [source.ids.count(marker_id) for marker_id in spec.tokenizer.marker_ids] == [1, 1, 1]


def test_history_is_truncated_before_spans_and_no_target_refers_to_a_dropped_span(spec):
    full_length, contents = len(spec.encode_prompts([TURN])[0].ids), []
    first_span_turn = dataclasses.replace(TURN, grounding=(1,))
    labels = [PseudoLabel(turn, ("Yes.",)) for turn in (TURN, first_span_turn)]
    for max_length in range(full_length, 0, -1):
        prompt = dataclasses.replace(PROMPT, source_tokens=max_length)
        limited_spec = spec.with_generation_config(prompt)
        try:
            (source,) = limited_spec.encode_prompts([TURN])
        except InputError as error:
            assert "chats.jsonl, line 3: the last utterance, the title and the first" in str(error)
            break
        (text,), span_count = spec.tokenizer.decode([source.ids]), len(source.spans)
        assert len(source.ids) <= max_length
        contents.append(("Hello" in text, "Hi there" in text, span_count))
        examples, notes = tokenize_examples(limited_spec, labels, 60)
        assert len(examples) == 1 + (span_count == 3)
        assert any("Left out 1 training turns" in note for note in notes) == (len(examples) == 1)
        prediction = prompt.parse_output("<sp> 1, 3: Yes.", TURN, source, spec.tokenizer)
        assert prediction.unread_spans == 3 - span_count
        assert (3 in prediction.grounding) == (span_count == 3)
    assert list(dict.fromkeys(contents)) == [
        (True, True, 3),
        (False, True, 3),
        *((False, False, span_count) for span_count in (3, 2, 1)),
    ]


@pytest.mark.parametrize(
    ("text", "reply", "act", "grounding"),
    [
        ("<sp> 2,3 respond solution: It is: free.", "It is: free.", "respond_solution", (2, 3)),
        ("<sp>3, 1, 3 query condition :Are you 18?", "Are you 18?", "query_condition", (1, 3)),
        ("<sp> 1: 2 dogs", "2 dogs", "", (1,)),
        ("<sp> 1: note: no cats", "note: no cats", "", (1,)),
        ("<sp> 0, 2, 44 respond solution: Yes.", "Yes.", "respond_solution", (2,)),
        ("<sp> 1<sp> 2 respond no solution: Sorry.", "Sorry.", "", (1, 2)),
        ("<sp> respond solution: Yes.", "Yes.", "respond_solution", ()),
        ("<sp> 2, 3 Cats are not allowed.", "Cats are not allowed.", "", (2, 3)),
        ("<sp> 2 respond solution Yes.", "Yes.", "respond_solution", (2,)),
        ("2,3 respond solution: Yes.", "Yes.", "respond_solution", (2, 3)),
        ("<sp> 2,", "", "", (2,)),
        ("2 dogs: no more.", "2 dogs: no more.", "", ()),
        ("", "", "", ()),
    ],
)
def test_malformed_prefix_is_removed_and_the_reply_is_kept(text, reply, act, grounding):
    spans = tuple(SPANS[number - 1] for number in grounding)
    assert SpanPrefix(None, ACTS).parse(text, SPANS) == Prediction(reply, act, grounding, spans)


def test_random_prefixes_round_trip(spec):
    rng, prefix = np.random.default_rng(0), SpanPrefix(spec.tokenizer, ("", *ACTS))
    spans = [f"span {number}" for number in range(1, 121)]
    for _ in range(100):
        grounding = tuple(sorted(set(rng.integers(1, 121, 3).tolist())))
        act, reply = rng.choice(prefix.acts), rng.choice(["1, 2: go", "no: yes", "Ok."])
        targets = spec.tokenizer.encode_targets([reply], prefix.encode(grounding, act))
        prediction = prefix.parse(spec.tokenizer.decode(targets)[0], spans)
        assert (prediction.reply, prediction.act, prediction.grounding) == (reply, act, grounding)


@pytest.mark.parametrize(
    ("acts", "message"),
    [(("a_b", "a b"), "'a_b' and 'a b' are ambiguous"), (("ask: why",), "contains a colon")],
)
def test_ambiguous_acts_raise(spec, acts, message):
    with pytest.raises(InputError, match=message):
        SpanPrefix(spec.tokenizer, acts).validate_acts()


def test_act_with_an_unknown_character_raises(tiny_model):
    tokenizer = Tokenizer(tiny_model("t5")).with_markers()
    with pytest.raises(InputError, match="'中' cannot be parsed after tokenization"):
        SpanPrefix(tokenizer, ("中",)).validate_acts()


def test_prompt_file_round_trips(tmp_path):
    write_prompt_file(PROMPT, tmp_path)
    assert read_prompt_file(tmp_path / PROMPT_FILE) == (PROMPT, None)
