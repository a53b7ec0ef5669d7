"""FaithDial: Wizard of Wikipedia's replies, edited to state only what the knowledge supports.

python launch/train.py --config=configs/faithdial.py          the paper's recipe, with BART-large
python launch/train.py --config=configs/faithdial.py:small    BART-base, for 2 cores
python launch/train.py --config=configs/faithdial.py:t5       T5-base
python launch/train.py --config=configs/faithdial.py:llama    LoRA on 7B; or :mistral, or :smollm
"""

from ml_collections import ConfigDict

from ra2fd_jax.configs import base

PAPER = {
    **base.DOCUMENT_RETRIEVAL,
    "train.learning_rate": 7e-6,
    "train.epochs": 10,
    "student.alpha": 0.1,
}
SMALL = {
    **base.SMALL,
    "data.limit": 4000,
    "train.epochs": 2,
    "validation.limit": 320,
}


def get_config(recipe: str = "") -> ConfigDict:
    return base.build(
        "faithdial",
        PAPER,
        {"small": SMALL, "cross_encoder": base.PAPER_RETRIEVER, **base.MODELS},
        recipe,
    )
