"""The bundled configs have the papers' values, and their recipes combine."""

import itertools
import re

import pytest

from ra2fd_jax.config import load_config
from ra2fd_jax.config.loading import load_config_dict
from ra2fd_jax.errors import InputError

# The student's learning rate, epochs and alpha.
PAPER_VALUES = {"dstc9": (3e-6, 40, 0.5), "wow": (5e-5, 20, 0.1), "faithdial": (7e-6, 10, 0.1)}


@pytest.mark.parametrize("name", PAPER_VALUES)
def test_ra2fd_configs_have_the_paper_values(name):
    config = load_config(name)
    student = config.student
    assert (student.learning_rate, student.epochs, student.alpha) == PAPER_VALUES[name]
    assert (student.batch_size, student.margin, config.label.candidates) == (64, 6, 5)
    assert (config.name, config.model.name) == (name, "facebook/bart-large")
    for recipe, model_name in ("small", "facebook/bart-base"), ("t5", "google-t5/t5-base"):
        config = load_config(name, recipe)
        assert (config.name, config.model.name) == (f"{name}_{recipe}", model_name)


def test_stages_inherit_from_train_unless_a_config_file_sets_their_key():
    config = load_config_dict("dstc9")
    config.teacher.epochs = 7
    config.train.epochs = 3
    assert (config.teacher.epochs, config.student.epochs, config.baseline.epochs) == (7, 3, 3)


@pytest.mark.parametrize(("name", "recipe"), [("multidoc2dial", ""), ("wow", "sarcat")])
def test_sarcat_configs_have_the_paper_values(name, recipe):
    config = load_config(name, recipe)
    teacher, cat = config.teacher, config.cat
    assert (config.model.name, config.distil, teacher.cat) == ("google-t5/t5-base", False, True)
    assert (teacher.learning_rate, teacher.warmup, teacher.weight_decay) == (3e-4, 0.06, 0.01)
    assert (teacher.batch_size, teacher.epochs) == (32, 7)
    assert (cat.gamma, cat.tau, cat.beta, cat.rounds) == (0.15, 4, 0.3, 2)


def test_sarcat_variants_disable_one_method_or_both():
    config = load_config("multidoc2dial", "small_baseline")
    assert config.name == "multidoc2dial_small_baseline"
    assert config.model.name == "google-t5/t5-small"
    assert (config.sar.target, config.sar.span_loss, config.teacher.cat) == ("reply", 1, False)
    for recipe, expected in ("sar", ("spans_reply", False)), ("cat", ("reply", True)):
        config = load_config("wow", recipe)
        assert (config.sar.target, config.teacher.cat, config.distil) == (*expected, False)


@pytest.mark.parametrize("name", PAPER_VALUES)
@pytest.mark.parametrize("recipe", ["llama", "mistral"])
def test_lora_recipes_have_the_paper_values(name, recipe):
    config = load_config(name, recipe)
    student = config.student
    assert (student.lora, student.learning_rate) == (True, 1e-4)
    assert (student.epochs, student.batch_size) == (10, 64)
    assert config.lora.to_dict() == {"rank": 8, "alpha": 32, "dropout": 0.1}


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        *itertools.product(PAPER_VALUES, ["small", "t5", "llama", "mistral", "smollm"]),
        ("dstc9", "best"),
        ("wow", "sarcat"),
    ],
)
def test_every_model_recipe_combines_with_the_cross_encoder_in_either_order(name, recipe):
    config = load_config(name, f"{recipe},cross_encoder")
    assert config == load_config(name, f"cross_encoder, {recipe}")
    assert config.name in (f"{name}_{recipe}_cross_encoder", f"{name}_cross_encoder_{recipe}")
    assert config.student == load_config(name, recipe).student
    assert (config.retrieval.methods, config.cross_encoder.epochs) == ("cross_encoder", 10)


@pytest.mark.parametrize(
    ("name", "combination", "equivalent_recipe"),
    [
        ("dstc9", "small,best", "best"),
        ("dstc9", "small,small", "small"),
        ("wow", "sar,sarcat", "sar"),
        ("multidoc2dial", "baseline,small", "small_baseline"),
        ("multidoc2dial", "small,cat", "small_cat"),
    ],
)
def test_a_combination_equals_the_recipe_that_means_the_same(name, combination, equivalent_recipe):
    assert load_config(name, combination) == load_config(name, equivalent_recipe)


@pytest.mark.parametrize(
    ("name", "combination", "expected"),
    [
        (
            "dstc9",
            "t5,small",
            "'small' sets model.name='facebook/bart-base', "
            "and 't5' sets model.name='google-t5/t5-base'",
        ),
        ("multidoc2dial", "sar,cat", "'sar' sets sar.target='spans_act_reply', and 'cat' sets"),
        ("dstc9", "small,huge", "dstc9 has no recipe 'huge'. It has: small, best,"),
    ],
)
def test_a_conflict_names_both_recipes_the_key_and_both_values(name, combination, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        load_config(name, combination)


def test_only_own_data_and_the_demo_have_an_answer_policy():
    assert load_config("own_data").enables_policy and load_config("demo").enables_policy
    for name, recipe in ("dstc9", "best"), ("wow", ""), ("faithdial", ""), ("multidoc2dial", ""):
        assert not load_config(name, recipe).enables_policy


def test_the_lookup_recipe_has_no_generator_and_needs_its_policy():
    config = load_config("own_data", "lookup")
    assert (config.has_generator, config.enables_policy) == (False, True)
    with pytest.raises(InputError, match="neither a generator nor an answer policy"):
        load_config("own_data", "lookup", {"export.fallback": "off"})
    with pytest.raises(InputError, match=r"model\.teacher is for a run with a student"):
        load_config("own_data", "lookup", {"model.teacher": "facebook/bart-base"})
