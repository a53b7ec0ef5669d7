"""Your own FAQ and chat logs. docs/tutorial.md goes from a spreadsheet to a served model.

python launch/train.py --config=configs/own_data.py \\
    --config.data.knowledge=faq.csv [--config.data.dialogues=chats.jsonl] [--dry_run]
python launch/train.py --config=configs/own_data.py:t5 ...    T5-small, which is faster
python launch/train.py --config=configs/own_data.py:lookup ...    The answer policy alone
"""

from ml_collections import ConfigDict

from ra2fd_jax.configs import base

SETTINGS = {
    **base.SMALL,  # BART-base, whose byte-level tokenizer encodes any text.
    "train.learning_rate": 1e-4,
    "train.epochs": 3,
    "train.min_steps": 150,
    "teacher.min_steps": 45,
    **base.BEST,
    "compose.declines": 0.25,
    "decode.num_beams": 1,  # As in validation. Beam search scored no higher, and is slower.
    "export.fallback": "auto",
    "baseline.epochs": 0,  # The export needs neither a baseline nor a retriever.
    "retrieval.methods": "",
    "validation.limit": 256,
    **{f"{prefix}decode.max_new_tokens": 128 for prefix in ("", "label.", "validation.")},
    "metrics.meteor": False,
    "metrics.bertscore": "off",
}
T5 = {
    "model.name": "google-t5/t5-small",
    "train.learning_rate": 1e-3,
    "student.learning_rate": 1e-3,
}
LOOKUP = {"model.name": ""}


def get_config(recipe: str = "") -> ConfigDict:
    return base.build("own_data", SETTINGS, {"t5": T5, "lookup": LOOKUP}, recipe)
