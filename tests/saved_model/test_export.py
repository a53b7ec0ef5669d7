"""The SavedModel against `Responder`, and the models that it does not support."""

import importlib.util
import json
import subprocess
import sys

import pytest

from ra2fd_jax import Responder
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.saved_model import support
from tests.pipeline.exports import export_untrained_model, extract_code_blocks

needs_tensorflow = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_text"),
    reason="needs the tf extra, which takes about 3 GB",
)
EDGE_CASE_TEXTS = [
    "Café crème, cafe\u0301 and \ufb01sh at \uff15 o'clock",
    "  two  spaces,\ta tab,\r\na new line\u00a0and\u2028more\u200b \x0bof\x1c them\x85too ",
    "unknown {~} 你好 🙂 characters",
    "text that spells </s>, a</s>b, {</s>, <pad><unk>{ or <extra_id_0>",
    "Is it 00000 or 1000000 ..... ? It is n't , it 's ' here ' !",
    "",
]
HISTORIES = [
    ["Is there parking?"],
    ["I need a room.", "Try the Maple Inn.", "Is there parking?"],
    ["Hello.", "", "Are pets allowed?"],
    ["Hello.", "Are pets allowed?"],
    ["Is there wifi?", "Yes."] * 9 + ["Is it free?"],
    ["Hello.", "Yes.", "Are pets allowed? " * 12],
    *([text] for text in EDGE_CASE_TEXTS[:-1]),
]
# Appended to the example in the model card, which defines `tf` and `model`.
CLIENT_SCRIPT = """
import json, sys
for inputs in json.load(sys.stdin):
    try:
        tensors = {name: tf.constant(texts) for name, texts in inputs.items()}
        replies = model.signatures["serving_default"](**tensors)["reply"].numpy()
        print(json.dumps([reply.decode() for reply in replies]))
    except tf.errors.InvalidArgumentError as error:
        print(json.dumps(error.message))
assert not any(name.startswith("ra2fd_jax") for name in sys.modules)
"""


def pad_histories(histories):
    """Pads alternately on the right and on the left."""
    max_length = max(map(len, histories))
    padded_histories = []
    for index, history in enumerate(histories):
        padding = [""] * (max_length - len(history))
        padded_histories.append(padding + history if index % 2 else history + padding)
    return padded_histories


def test_unsupported_model_is_rejected_with_the_reason(tiny_model, finished_run, tmp_path):
    output_directory = tmp_path / "saved"
    with pytest.raises(InputError, match="it is a bart model"):
        export_stage(finished_run.directory, None, output_directory, format="savedmodel")
    with pytest.raises(InputError, match="is in float32"):
        export_stage(
            finished_run.directory, None, output_directory, False, "savedmodel", "bfloat16"
        )
    assert not output_directory.exists()
    spec_with_markers = ModelSpec.load(tiny_model("t5")).with_markers()
    for model_spec, reason in [
        (ModelSpec.load(tiny_model("llama")), "it is a llama model"),
        (spec_with_markers.with_generation_config(PassagePrompt("reply")), "it is a SARCAT model"),
        (spec_with_markers, "has added tokens"),
    ]:
        with pytest.raises(InputError, match=reason):
            support.validate_exportable(model_spec)


def test_missing_extra_is_named(tiny_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    with pytest.raises(InputError, match=r"tensorflow_text.*ra2fd-jax\[tf\]"):
        support.validate_exportable(ModelSpec.load(tiny_model("t5")))


@needs_tensorflow
@pytest.mark.parametrize(
    "name", ["t5", pytest.param("google-t5/t5-small", marks=pytest.mark.download)]
)
def test_graph_tokenizer_and_prompts_match_the_python_implementation(tiny_model, name):
    import tensorflow as tf

    from ra2fd_jax.saved_model.prompts import encode_prompts
    from ra2fd_jax.saved_model.tokenizer import GraphTokenizer

    model_spec = ModelSpec.load(name if "/" in name else tiny_model(name))
    tokenizer = model_spec.tokenizer
    vocab_size = model_spec.checkpoint_config.model_config.vocab_size
    graph_tokenizer = GraphTokenizer(tokenizer, vocab_size)
    ids = tokenizer.tokenize(EDGE_CASE_TEXTS)
    assert graph_tokenizer.encode(tf.constant(EDGE_CASE_TEXTS)).to_list() == ids
    texts = graph_tokenizer.decode(tf.ragged.constant(ids).to_tensor(vocab_size - 1)).numpy()
    assert [text.decode() for text in texts] == tokenizer.decode(ids)

    # With the long knowledge, max_length limits the history more than history_tokens does.
    for knowledge in "Parking is free.", "Parking " * 4040:
        for history_tokens in range(20, 70, 7):
            model_spec = model_spec.with_generation_config(Prompt(True, history_tokens))
            turns = [Turn(tuple(history), knowledge) for history in HISTORIES[:5]]
            inputs = tf.constant(pad_histories(HISTORIES[:5])), tf.fill([5], knowledge)
            expected = [source.ids for source in model_spec.encode_prompts(turns)]
            assert encode_prompts(model_spec, graph_tokenizer, *inputs).to_list() == expected


@needs_tensorflow
@pytest.mark.parametrize(("kind", "is_teacher", "num_beams"), [("t5", False, 3), ("flan", True, 1)])
def test_saved_model_matches_responder_without_importing_this_package(
    tiny_model, finished_run, tmp_path, kind, is_teacher, num_beams
):
    directory, prompt = tmp_path / "export", Prompt(is_teacher, history_tokens=30)
    model_spec = export_untrained_model(
        tiny_model(kind), prompt, directory, finished_run, "savedmodel", num_beams=num_beams
    )
    params = pretrained.load_params(model_spec.checkpoint_config)
    knowledge = ["Parking is free."] * len(HISTORIES) if is_teacher else None
    expected = Responder(model_spec, params, "float32").reply_batch(HISTORIES, knowledge)
    assert len(set(expected)) > 3

    calls = [
        {"history": pad_histories(histories), "knowledge": ["Parking is free."] * len(histories)}
        for histories in (HISTORIES, [["Pets?"], ["pets " * 5000]], [["Pets?", " "]])
    ]
    expected_errors = ["Dialogue 2: the ", "Dialogue 1: the history must end"]
    if is_teacher:
        calls += [{"history": [["Pets?"]], "knowledge": texts} for texts in ([" "], ["a", "b"])]
        expected_errors += ["Dialogue 1: this model is a teacher", "one entry per dialogue"]
    calls = [{name: call[name] for name in prompt.input_fields} for call in calls]
    command = [sys.executable, "-c", extract_code_blocks(directory, "python")[0] + CLIENT_SCRIPT]
    process = subprocess.run(
        command, input=json.dumps(calls), cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    example_reply, *lines = process.stdout.splitlines()
    replies, *errors = map(json.loads, lines)
    assert (example_reply, replies) == (expected[1], expected)
    for expected_error, error in zip(expected_errors, errors, strict=True):
        assert expected_error in error
    assert "more than the 4096 tokens" in errors[0]
