"""The recipes that the config files share, and `build`, which makes a config file's ConfigDict.

The default of every key is in ra2fd_jax/config/sections.py. docs/training.md describes the keys.
"""

from collections.abc import Mapping

from ml_collections import ConfigDict, config_dict

from ra2fd_jax.config.recipes import DerivedRecipe, Overrides, combine_recipes
from ra2fd_jax.config.schema import INHERITED_KEYS, Config

SMALL: Overrides = {
    "model.name": "facebook/bart-base",
    "train.batch_size": 16,
    "train.learning_rate": 5e-5,
    "train.warmup": 0.1,
}
# Replaces injection with distillation on every knowledge base entry. See docs/knowledge.md.
BEST: Overrides = {
    "compose.dialogues": 8,
    "inject.epochs": 0,
    "student.alpha": 0.0,
    "student.epochs": 6,
    "student.batch_size": 16,
    "student.dropout": False,
    "student.learning_rate": 1.5e-4,
    "student.warmup": 0.05,
    "validation.decode.num_beams": 1,
    "label.decode.num_beams": 5,
}
T5: Overrides = {"model.name": "google-t5/t5-base", "train.learning_rate": 3e-4, "train.epochs": 10}
_LORA: Overrides = {"train.lora": True, "train.learning_rate": 1e-4, "train.epochs": 10}
_LORA_7B: Overrides = {**_LORA, "train.remat": True, "train.device_turns": 8}
MODELS: Mapping[str, Overrides] = {
    "t5": T5,
    "llama": {**_LORA_7B, "model.name": "meta-llama/Llama-2-7b-hf"},
    "mistral": {**_LORA_7B, "model.name": "mistralai/Mistral-7B-v0.1"},
    "smollm": {
        **_LORA,
        "model.name": "HuggingFaceTB/SmolLM2-135M",
        "train.batch_size": 16,
        "train.learning_rate": 5e-4,
        "train.warmup": 0.1,
        "train.epochs": 1,
        "inject.batch_size": 32,
        "validation.limit": 64,
        "label.decode.num_beams": 5,
    },
}
# The retriever in appendix A.3 of the RA2FD paper.
PAPER_RETRIEVER: Overrides = {
    "retrieval.methods": "cross_encoder",
    "retrieval.tokens": 512,
    "cross_encoder.name": "FacebookAI/roberta-base",
    "cross_encoder.batch_size": 64,
    "cross_encoder.device_turns": 8,
    "cross_encoder.learning_rate": 1e-5,
    "cross_encoder.epochs": 10,
}
# For data whose last utterance is often only "yes". Tuned on MultiDoc2Dial's training turns.
DOCUMENT_RETRIEVAL: Overrides = {
    "retrieval.history_weight": 0.5,
    "retrieval.bm25_weight": 0.5,
    "retrieval.rerank_weight": 0.04,
}
SARCAT: Overrides = {
    "distil": False,
    "model.name": "google-t5/t5-base",
    "sar.target": "spans_act_reply",
    "teacher.cat": True,
    "text.history_tokens": 512,
    "text.reply_tokens": 60,
    "train.batch_size": 32,
    "train.epochs": 7,
    "train.learning_rate": 3e-4,
    "train.warmup": 0.06,
    "train.weight_decay": 0.01,
    "train.patience": 0,
    "validation.metric": "f1",
}


def sarcat_variants(full: Overrides, prefix: str = "") -> dict[str, Overrides]:
    """Returns the ablations of `full` in SARCAT's Tables 5 and 6, as `prefix` + name."""
    changes_by_name: dict[str, Overrides] = {
        "baseline": {"sar.target": "reply", "teacher.cat": False, "sar.span_loss": 1.0},
        "sar": {"teacher.cat": False},
        "cat": {"sar.target": "reply"},
    }
    return {
        prefix + name: DerivedRecipe(full, changes) for name, changes in changes_by_name.items()
    }


def build(
    data: str, settings: Overrides, recipes: Mapping[str, Overrides], recipe: str
) -> ConfigDict:
    """Returns a locked ConfigDict: the defaults, overridden by `settings` and then by `recipe`.

    Args:
        data: The name of the data set. With the recipe names, it also names the config.
        settings: The values for this data set, by dotted key.
        recipes: The available recipes, by name.
        recipe: The names of the recipes to apply, separated by commas. May be empty.

    Raises:
        InputError: A recipe is unknown, or two recipes conflict.
    """
    recipe_names, recipe_overrides = combine_recipes(data, recipes, recipe)
    config = _make_default_config()
    config.update_from_flattened_dict({"data.name": data, **settings, **recipe_overrides})
    config.name = "_".join([data, *recipe_names])
    return config


def _make_default_config() -> ConfigDict:
    values = Config().to_dict()
    values["retrieval"]["history_weight"] = config_dict.placeholder(float)
    stage_values = {stage: values.pop(stage) for stage in INHERITED_KEYS}
    config = ConfigDict(values)
    # A one-way reference follows `train` until the stage's key is set.
    for stage, names in INHERITED_KEYS.items():
        references = {name: config.train.get_oneway_ref(name) for name in names}
        config[stage] = stage_values[stage] | references
    return config.lock()
