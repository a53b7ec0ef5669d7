"""A PyTorch implementation of CAT's loss, which runs the encoder once."""

from types import SimpleNamespace

import torch
import transformers


def compute_cat_loss(
    model: transformers.PreTrainedModel,
    cat_config: SimpleNamespace,
    labels: torch.Tensor,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    decoder_input_ids: torch.Tensor,
) -> torch.Tensor:
    """`cat_config` has the fields of `CatLoss`. Negative `labels` are padding."""
    embedding, label_mask = model.get_input_embeddings(), labels >= 0
    encoder_outputs = model.get_encoder()(input_ids=input_ids, attention_mask=attention_mask)

    def run_decoder(embeddings: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = model(
            encoder_outputs=encoder_outputs,
            attention_mask=attention_mask,
            decoder_inputs_embeds=embeddings,
            output_attentions=True,
            use_cache=False,
        )
        attention = torch.stack(outputs.cross_attentions).detach().mean((0, 2))
        return outputs.logits.float().log_softmax(-1), attention

    def compute_nll(token_log_probs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.nll_loss(token_log_probs.flatten(0, 1), labels.flatten())

    gold_embeddings = embedding(decoder_input_ids)
    clean_log_probs, attention = run_decoder(gold_embeddings)
    loss, log_probs = (1 - cat_config.weight) * compute_nll(clean_log_probs), clean_log_probs
    for _ in range(cat_config.rounds):
        with torch.no_grad():
            soft_words = (
                (1 - cat_config.beta) * (log_probs / cat_config.tau).softmax(-1) @ embedding.weight
            )
            soft_words = (soft_words + cat_config.beta * attention @ embedding(input_ids)).roll(
                1, 1
            )
            replacement_mask = label_mask & (torch.rand_like(soft_words[..., 0]) < cat_config.gamma)
            replacement_mask[:, 0] = False
        log_probs, attention = run_decoder(
            torch.where(replacement_mask[..., None], soft_words, gold_embeddings)
        )
        kl_divergence = (
            (clean_log_probs.exp() * (clean_log_probs - log_probs)).sum(-1) * label_mask
        ).sum() / label_mask.sum()
        loss = (
            loss + (cat_config.weight * compute_nll(log_probs) + kl_divergence) / cat_config.rounds
        )
    return loss
