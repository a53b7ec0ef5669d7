"""MultiDoc2Dial: questions about public services, answered by SARCAT from a passage.

python launch/train.py --config=configs/multidoc2dial.py             the paper's recipe: T5-base
python launch/train.py --config=configs/multidoc2dial.py:small       T5-small, for 2 cores
python launch/train.py --config=configs/multidoc2dial.py:baseline    or :sar, or :cat
python launch/train.py --config=configs/multidoc2dial.py:small_sar   likewise for the other two
"""

from ml_collections import ConfigDict

from ra2fd_jax.configs import base

SMALL = {
    "model.name": "google-t5/t5-small",
    "sar.source_tokens": 320,
    "text.history_tokens": 96,
    "train.batch_size": 8,
    "train.learning_rate": 5e-4,
    "train.epochs": 1,
}
# Each variant sets both, so that "sar,cat" is a conflict and does not disable both methods.
_METHOD_SWITCHES = {key: base.SARCAT[key] for key in ("sar.target", "teacher.cat")}


def get_config(recipe: str = "") -> ConfigDict:
    recipes = {
        "small": SMALL,
        **base.sarcat_variants(_METHOD_SWITCHES),
        **base.sarcat_variants(SMALL | _METHOD_SWITCHES, "small_"),
    }
    return base.build("multidoc2dial", {**base.SARCAT, **base.DOCUMENT_RETRIEVAL}, recipes, recipe)
