"""DSTC9 Track 1: questions about hotels, restaurants and travel, answered from an FAQ.

python launch/train.py --config=configs/dstc9.py          the paper's recipe, with BART-large
python launch/train.py --config=configs/dstc9.py:small    BART-base, for 2 cores
python launch/train.py --config=configs/dstc9.py:best     the same, distilled on every FAQ entry
python launch/train.py --config=configs/dstc9.py:t5       T5-base
python launch/train.py --config=configs/dstc9.py:llama    LoRA on 7B; or :mistral, or :smollm
python launch/train.py --config=configs/dstc9.py:cross_encoder   with the paper's slow retriever
python launch/train.py --config=configs/dstc9.py:llama,cross_encoder   two recipes combined
"""

from ml_collections import ConfigDict

from ra2fd_jax.config.recipes import DerivedRecipe
from ra2fd_jax.configs import base

PAPER = {
    "train.learning_rate": 3e-6,
    "train.epochs": 40,
    "student.alpha": 0.5,
    "bi_encoder.epochs": 1,
}
SMALL = {
    **base.SMALL,
    "train.epochs": 3,
    "teacher.epochs": 2,
    "inject.epochs": 2,
    "inject.batch_size": 64,
    "inject.learning_rate": 1e-4,
}


def get_config(recipe: str = "") -> ConfigDict:
    recipes = {
        "small": SMALL,
        "best": DerivedRecipe(SMALL, base.BEST),
        "cross_encoder": base.PAPER_RETRIEVER,
        **base.MODELS,
    }
    return base.build("dstc9", PAPER, recipes, recipe)
