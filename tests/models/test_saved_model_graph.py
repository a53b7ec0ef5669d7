import os
import stat

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.preprocessing.prompts import Prompt

pytest.importorskip("tensorflow_text", reason="needs the tf extra, which takes about 3 GB")


def test_a_saved_model_has_the_umask_mode_and_the_repetition_penalty(tiny_model, tmp_path):
    import tensorflow as tf

    from ra2fd_jax.saved_model import graph

    options = {"num_beams": 2, "max_new_tokens": 6, "repetition_penalty": 3.0}
    model_spec = ModelSpec.load(tiny_model("t5")).with_generation_config(Prompt(), **options)
    params, export = pretrained.load_params(model_spec.checkpoint_config), tmp_path / "export"
    previous_umask = os.umask(0o002)
    try:
        graph.export_saved_model(model_spec, params, export)
    finally:
        os.umask(previous_umask)
    for path in [export, *export.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o775 if path.is_dir() else 0o664), path

    histories, responder = [["Is there parking?"]], Responder(model_spec, params, "float32")
    expected = responder.reply_batch(histories)
    assert expected != responder.reply_batch(histories, repetition_penalty=1.0)
    loaded = tf.saved_model.load(str(export))
    replies = loaded.serve(tf.constant(histories))["reply"].numpy()
    assert [reply.decode() for reply in replies] == expected
    with pytest.raises(InputError, match="is a TensorFlow SavedModel"):
        ModelSpec.load(str(export))


def test_the_graph_keeps_spaces_before_punctuation(tiny_model):
    import tensorflow as tf

    from ra2fd_jax.saved_model.tokenizer import GraphTokenizer

    model_spec, text = ModelSpec.load(tiny_model("t5")), "a .csv file is .5 percent"
    tokenizer = GraphTokenizer(
        model_spec.tokenizer, model_spec.checkpoint_config.model_config.vocab_size
    )
    (decoded,) = tokenizer.decode(tokenizer.encode(tf.constant([text])).to_tensor()).numpy()
    assert decoded.decode() == text
