"""Assembles and saves the end-to-end graph, from dialogue strings to reply strings."""

from pathlib import Path

import tensorflow as tf

from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf.checkpoint_config import GENERATION_CONFIG_FILE
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.preprocessing.prompt_file import write_prompt_file
from ra2fd_jax.saved_model.prompts import encode_prompts
from ra2fd_jax.saved_model.search import GraphSearch
from ra2fd_jax.saved_model.tokenizer import GraphTokenizer, strip_whitespace
from ra2fd_jax.storage.files import write_json

_INPUT_SHAPES = {"history": [None, None], "knowledge": [None]}


def export_saved_model(model_spec: ModelSpec, params: Params, output_directory: Path) -> None:
    """Writes the SavedModel, with any LoRA adapters merged, and a record of its built-in settings.

    Its signature maps "history" [dialogues, utterances] and, for a teacher, "knowledge"
    [dialogues] to "reply" [dialogues]. All are strings.
    """
    model_config = model_spec.checkpoint_config.model_config
    if model_config.lora:
        params = lora.merge_adapters(params, model_config.lora)
        model_spec = model_spec.with_lora(None)
    root = tf.Module()
    root.tokenizer = GraphTokenizer(model_spec.tokenizer, model_config.vocab_size)
    root.search = GraphSearch(model_spec, params)

    def serve_teacher(history: tf.Tensor, knowledge: tf.Tensor | None) -> dict[str, tf.Tensor]:
        source_ids = encode_prompts(model_spec, root.tokenizer, history, knowledge)
        return {"reply": strip_whitespace(root.tokenizer.decode(root.search(source_ids)))}

    def serve_student(history: tf.Tensor) -> dict[str, tf.Tensor]:
        return serve_teacher(history, None)

    prompt = model_spec.prompt
    root.serve = tf.function(
        serve_teacher if prompt.uses_knowledge else serve_student,
        input_signature=[
            tf.TensorSpec(_INPUT_SHAPES[name], tf.string, name) for name in prompt.input_fields
        ],
        autograph=False,
    )
    for name in ("assets", "variables"):  # TensorFlow's mkdir never grants group write access.
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    tf.saved_model.save(root, str(output_directory), signatures={"serving_default": root.serve})
    write_prompt_file(prompt, output_directory)
    generation_config = model_spec.checkpoint_config.hf_generation_config
    write_json(output_directory / GENERATION_CONFIG_FILE, generation_config)
