"""T5-small on the bundled FAQ and dialogues of a fictional town.

python launch/train.py --config=configs/demo.py
"""

from ml_collections import ConfigDict

from ra2fd_jax.configs import base

SETTINGS = {
    "model.name": "google-t5/t5-small",
    "train.batch_size": 16,
    "train.learning_rate": 1e-3,
    "train.warmup": 0.1,
    "train.epochs": 14,
    "train.patience": 0,
    "teacher.epochs": 2,
    **base.BEST,
    "student.learning_rate": 1e-3,
    "compose.dialogues": 16,
    "compose.declines": 0.2,
    "compose.writer": "",  # The dialogues have enough paraphrases, which saves a download.
    "export.fallback": "auto",
    "metrics.meteor": False,
    "metrics.bertscore": "off",
    "validation.decode.max_new_tokens": 32,
    "label.decode.max_new_tokens": 32,
    "decode.max_new_tokens": 32,
}


def get_config(recipe: str = "") -> ConfigDict:
    return base.build("demo", SETTINGS, {}, recipe)
