"""Wizard of Wikipedia: open-domain chat, each reply grounded in one Wikipedia sentence.

python launch/train.py --config=configs/wow.py          the paper's recipe, with BART-large
python launch/train.py --config=configs/wow.py:small    BART-base, for 2 cores
python launch/train.py --config=configs/wow.py:t5       T5-base
python launch/train.py --config=configs/wow.py:llama    LoRA on 7B; or :mistral, or :smollm
python launch/train.py --config=configs/wow.py:sarcat   SARCAT; or its :baseline, :sar or :cat
"""

from ml_collections import ConfigDict

from ra2fd_jax.configs import base

PAPER = {
    **base.DOCUMENT_RETRIEVAL,
    "train.learning_rate": 5e-5,
    "train.epochs": 20,
    "student.alpha": 0.1,
}
SMALL = {
    **base.SMALL,
    "data.limit": 4000,
    "train.epochs": 2,
    "validation.limit": 320,
}
SARCAT = {**base.SARCAT, "sar.target": "spans_reply"}


def get_config(recipe: str = "") -> ConfigDict:
    recipes = {
        "small": SMALL,
        "cross_encoder": base.PAPER_RETRIEVER,
        **base.MODELS,
        "sarcat": SARCAT,
        **base.sarcat_variants(SARCAT),
    }
    return base.build("wow", PAPER, recipes, recipe)
