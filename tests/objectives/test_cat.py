"""Compares CAT with a direct PyTorch implementation of SARCAT eqs. 1 to 4."""

import jax
import numpy as np
import pytest
import torch
import transformers

from ra2fd_jax.objectives.cat import CatLoss
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.objectives.likelihood import run_teacher_forcing
from tests import tiny_models
from tests.models.parity import compute_loss_and_gradients, compute_reference_loss
from tests.tiny_models import LOW_WEIGHT_STD, SEED, make_batch, make_random_turns

START_IDS = {"bart": 2, "t5": 0, "flan": 0}


def sample_masks_by_turn(cat, turns, start_id):
    """Returns, for each turn and round, which inputs of the best candidate `cat` replaces."""
    batch = make_batch(turns, start_id, turns_per_row=2)
    masks = [
        np.asarray(cat.sample_replacement_mask(batch, SEED, round_index))
        for round_index in range(cat.rounds)
    ]
    masks_by_turn = []
    for index, (_, (target, *_)) in enumerate(turns):
        row, turn = divmod(index, 2)
        nodes = batch.label_nodes[row, turn, 0, : len(target)]
        masks_by_turn.append([mask[row, nodes] for mask in masks])
    return masks_by_turn


def compute_reference_cat_loss(reference, turns, cat, start_id):
    embedding_table = reference.get_input_embeddings().weight

    def run_decoder(source, embeddings):
        output = reference(
            source[None], decoder_inputs_embeds=embeddings[None], output_attentions=True
        )
        return output.logits[0], torch.stack(output.cross_attentions).mean((0, 1, 2))

    def compute_nll(logits, labels):
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    loss, masks_by_turn = 0, sample_masks_by_turn(cat, turns, start_id)
    for (source, (target, *_)), masks in zip(turns, masks_by_turn, strict=True):
        source, labels = torch.tensor(source), torch.tensor(target)
        gold_embeddings = embedding_table[torch.tensor([start_id, *target[:-1]])]
        logits, attention = run_decoder(source, gold_embeddings)
        clean_log_probabilities = logits.log_softmax(-1)
        loss += (1 - cat.weight) * compute_nll(logits, labels)
        for mask in masks:
            p_gen = (logits / cat.tau).softmax(-1)  # Eq. 1.
            p_copy = torch.zeros_like(p_gen).index_add(1, source, attention)  # Eq. 2.
            soft_words = (1 - cat.beta) * p_gen + cat.beta * p_copy  # Eq. 3.
            embeddings = list(gold_embeddings)
            for j in range(1, len(target)):  # Eq. 4.
                if cat.mixup:
                    generated = (p_gen[j - 1] @ embedding_table).detach()
                    embeddings[j] = cat.mixup * generated + (1 - cat.mixup) * gold_embeddings[j]
                elif mask[j]:
                    embeddings[j] = (soft_words[j - 1] @ embedding_table).detach()
            logits, attention = run_decoder(source, torch.stack(embeddings))
            log_ratios = clean_log_probabilities - logits.log_softmax(-1)
            kl_divergence = (clean_log_probabilities.exp() * log_ratios).sum()
            loss += (cat.weight * compute_nll(logits, labels) + kl_divergence) / cat.rounds
    return loss / sum(len(candidates[0]) for _, candidates in turns)


@pytest.mark.parametrize(
    ("kind", "candidate_count", "settings"),
    [
        ("t5", 1, {"gamma": 0.5}),
        ("bart", 1, {"gamma": 1.0, "rounds": 3, "tau": 0.5, "weight": 0.3}),
        ("flan", 1, {"mixup": 0.4, "rounds": 1, "tau": 1.0}),
        ("bart", 3, {"gamma": 0.6, "rounds": 1, "beta": 0.8}),
    ],
)
def test_loss_and_gradients_match_the_equations(tiny_model, kind, candidate_count, settings):
    name, cat = tiny_model(kind, weight_std=LOW_WEIGHT_STD), CatLoss(**settings)
    turns = make_random_turns(5, candidate_count)
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        name, attn_implementation="eager"
    ).eval()
    expected_loss = compute_reference_cat_loss(reference, turns, cat, START_IDS[kind])
    alpha = 0.5 if candidate_count > 1 else 0.0
    if alpha:  # Adds the contrastive term, which is computed from the clean pass.
        expected_loss += compute_reference_loss(reference, turns, alpha, 0.3, candidate_count)
        expected_loss -= compute_reference_loss(reference, turns, 0, 0.3, candidate_count)
    expected_loss.backward()
    objective = CombinedObjective(alpha, 0.3, candidate_count, cat)
    loss, gradients = compute_loss_and_gradients(name, turns, objective, "float32")
    assert loss == pytest.approx(expected_loss.item(), abs=1e-5)
    gradients.pop("final_logits_bias", None)
    expected_gradients = {path: param.grad.numpy() for path, param in reference.named_parameters()}
    tiny_models.assert_trees_close(gradients, expected_gradients, atol=2e-5, rtol=1e-4)


def test_gamma_0_without_dropout_equals_the_nll(tiny_model):
    name, turns = tiny_model("t5", weight_std=LOW_WEIGHT_STD), make_random_turns(5, 1)
    cat_objective = CombinedObjective(augmentation=CatLoss(gamma=0.0))
    tiny_models.assert_trees_close(
        compute_loss_and_gradients(name, turns, cat_objective, "float32"),
        compute_loss_and_gradients(name, turns, CombinedObjective(), "float32"),
        atol=1e-6,
        rtol=1e-5,
    )


def test_each_pass_has_independent_dropout(tiny_model):
    _, model, params = tiny_models.load_model(tiny_model("t5", dropout=0.1))
    batch = make_batch(make_random_turns(4, 1), 0)

    def compute_metrics(rounds):
        objective = CombinedObjective(augmentation=CatLoss(gamma=0.0, rounds=rounds))
        denominators = objective.compute_denominators(batch)
        return jax.jit(lambda: objective(model, params, batch, denominators, SEED)[1])()

    one_round, two_rounds = compute_metrics(1), compute_metrics(2)
    assert one_round["consistency"] > 1e-3
    assert abs(one_round["augmented_nll"] - two_rounds["augmented_nll"]) > 1e-4


@pytest.mark.parametrize("settings", [{"gamma": 0.5}, {"gamma": 1.0}, {"mixup": 0.5}])
def test_logits_do_not_depend_on_the_current_or_later_labels(tiny_model, settings):
    _, model, params = tiny_models.load_model(tiny_model("t5"))
    params = jax.device_put(params)
    cat, source, target = CatLoss(**settings), [7, 8, 9, 10], list(range(20, 28))

    @jax.jit
    def compute_logits_by_pass(batch):
        memory = model.encode(params, batch.source)
        outputs = [run_teacher_forcing(model, params, memory, batch, None)]
        for round_index in range(cat.rounds):
            mask = cat.sample_replacement_mask(batch, SEED, round_index)
            embeddings = cat.build_decoder_inputs(model, params, batch, outputs[-1], mask)
            outputs.append(run_teacher_forcing(model, params, memory, batch, None, embeddings))
        return jax.numpy.stack([output.logits[0, : len(target)] for output in outputs])

    original_logits = compute_logits_by_pass(make_batch([(source, [target])], 0))
    assert not np.allclose(original_logits[0], original_logits[1])
    for position in range(len(target)):
        changed_target = target[:position] + [99] * (len(target) - position)
        logits = compute_logits_by_pass(make_batch([(source, [changed_target])], 0))
        np.testing.assert_array_equal(logits[:, : position + 1], original_logits[:, : position + 1])
        assert position == len(target) - 1 or not np.allclose(logits, original_logits)


def test_replacement_rate_is_gamma_and_excludes_start_tokens_and_padding():
    batch = make_batch(make_random_turns(2000, 1), 0)
    first_mask, second_mask = (
        np.asarray(CatLoss().sample_replacement_mask(batch, SEED, round_index))
        for round_index in range(2)
    )
    is_eligible = (batch.target.segments > 0) & (batch.target.positions > 0)
    assert not first_mask[~is_eligible].any()
    assert first_mask[is_eligible].mean() == pytest.approx(0.15, abs=0.015)
    assert (first_mask & second_mask)[is_eligible].mean() == pytest.approx(0.15**2, abs=0.006)


def test_bfloat16_loss_is_close_to_the_float32_loss(tiny_model):
    name, turns = tiny_model("bart", weight_std=0.1), make_random_turns(5, 1)
    objective = CombinedObjective(augmentation=CatLoss(gamma=0.5))
    float32_loss, _ = compute_loss_and_gradients(name, turns, objective, "float32")
    bfloat16_loss, _ = compute_loss_and_gradients(name, turns, objective, "bfloat16")
    assert bfloat16_loss == pytest.approx(float32_loss.item(), rel=2e-3)
