"""Uses models with random weights, which generate a valid prefix only under the constraint."""

import re

import pytest
import torch

from ra2fd_jax.data.records import Passage, Turn
from ra2fd_jax.decoding.generator import SequenceGenerator
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.span_prefix import SpanPrefix
from tests import tiny_models

ACTS = ("ask", "ask_again", "tell")
SPAN_COUNTS = (1, 2, 3, 12, 9)
TURNS = [Turn(("Pets?",), passage=Passage("Inn", ("no",) * count)) for count in SPAN_COUNTS]


def load_sarcat_model(name, target="spans_act_reply"):
    spec = ModelSpec.load(name).with_markers().with_generation_config(PassagePrompt(target, ACTS))
    params = pretrained.load_params(spec.checkpoint_config)
    if "logit_bias" in params:  # Makes long lists of spans, and markers in the reply, likely.
        boosted_ids = [*spec.tokenizer.tokenize_suffix(","), *spec.tokenizer.marker_ids]
        params["logit_bias"][0, boosted_ids] += 9
    return spec, params


def generate_ids(spec, params, turns, **settings):
    sources, config = spec.encode_prompts(turns), spec.resolve_generation_config(**settings)
    generator = SequenceGenerator(spec.checkpoint_config.build_model("float32"), params)
    return tiny_models.generate_ids(
        generator,
        [source.ids for source in sources],
        config,
        seed=0,
        grammar=spec.build_grammar(sources, config),
        span_counts=[len(source.spans) for source in sources],
    )


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bart", {"do_sample": True, "temperature": 3.0, "num_return_sequences": 32}),
        ("bart", {"num_beams": 5, "num_return_sequences": 5, "no_repeat_ngram_size": 1}),
        ("t5", {"num_beams": 1}),
    ],
)
def test_prefix_is_valid_and_refers_only_to_existing_spans(tiny_model, kind, settings):
    spec, params = load_sarcat_model(tiny_model(kind))
    outputs = generate_ids(spec, params, TURNS, max_new_tokens=44, **settings)
    for span_count, sequences in zip(SPAN_COUNTS, outputs, strict=True):
        for ids, text in zip(sequences, spec.tokenizer.decode(sequences), strict=True):
            match = re.match(r"<sp> (\d+(?:, \d+)*) (?:ask|ask again|tell):", text)
            numbers = [int(number) for number in match[1].split(",")]
            assert numbers == sorted(set(numbers) & set(range(1, span_count + 1)))
            assert sum(map(ids.count, spec.tokenizer.marker_ids)) == 1
            assert ids.index(spec.tokenizer.tokenize_suffix(":")[0]) < 22


def test_reply_only_target_generates_no_marker(tiny_model):
    spec, params = load_sarcat_model(tiny_model("bart"), "reply")
    outputs = generate_ids(spec, params, TURNS, num_beams=2)
    assert not any(set(ids) & set(spec.tokenizer.marker_ids) for (ids,) in outputs)


def test_beams_match_transformers_with_an_enumeration_of_all_prefixes(tiny_model, tmp_path):
    settings = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 60}
    spec, params = load_sarcat_model(tiny_model("flan"))
    turns = TURNS[2:3]
    (sequences,) = generate_ids(spec, params, turns, **settings)
    spec.save(tmp_path)
    pretrained.save_params(spec.checkpoint_config, params, tmp_path)
    groundings = [(1,), (2,), (3,), (1, 2), (1, 3), (2, 3), (1, 2, 3)]
    span_prefix = SpanPrefix(spec.tokenizer, ACTS)
    prefixes = [span_prefix.encode(grounding, act) for grounding in groundings for act in ACTS]
    reply_ids = sorted(set(range(len(params["embedding"]))) - set(spec.tokenizer.marker_ids))

    def get_allowed_ids(_, decoder_ids):
        ids = decoder_ids.tolist()[1:]
        matches = [prefix for prefix in prefixes if prefix[: len(ids)] == ids]
        return [prefix[len(ids)] for prefix in matches if len(prefix) > len(ids)] or reply_ids

    (source,) = spec.encode_prompts(turns)
    padded_outputs = tiny_models.load_reference_model(tmp_path).generate(
        torch.tensor([source.ids]), prefix_allowed_tokens_fn=get_allowed_ids, **settings
    )
    pairs = zip(padded_outputs.tolist(), sequences, strict=True)
    assert sequences == [row[1 : len(ids) + 1] for row, ids in pairs]


def test_max_new_tokens_below_the_prefix_length_raises(tiny_model):
    spec, params = load_sarcat_model(tiny_model("t5"))
    with pytest.raises(InputError, match=r"max_new_tokens must be at least \d+, not 5, because"):
        generate_ids(spec, params, TURNS, max_new_tokens=5)
