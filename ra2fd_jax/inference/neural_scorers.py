"""The faithfulness metrics that run a neural encoder: BERTScore and NLI entailment."""

import functools
from collections.abc import Sequence

from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.bertscore import compute_bertscores
from ra2fd_jax.metrics.english.sentences import extract_claims
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner


class BertScorer:
    """BERTScore on the hidden states after `num_layers` layers of the model `name`."""

    def __init__(self, name: str, num_layers: int, dtype: str = "auto") -> None:
        self._encoder = TextEncoderRunner.load(name, "states", dtype, num_layers)

    def compute_scores(self, replies: Sequence[str], turns: Sequence[Turn]) -> list[float]:
        """Returns each reply's F1, in percent, against its turn's knowledge, as in RA2FD."""
        encode = functools.partial(self._encoder, progress="BERTScore")
        return compute_bertscores(replies, [turn.knowledge for turn in turns], encode)


class EntailmentScorer:
    """Classifies whether a turn's knowledge entails a reply, with the NLI model `name`."""

    def __init__(self, name: str, dtype: str = "auto") -> None:
        self._encoder = TextEncoderRunner.load(name, "scores", dtype)
        labels = [label.lower() for label in self._encoder.checkpoint.labels]
        if "entailment" not in labels:
            raise InputError(f'{name} is not an NLI model: its labels {labels} lack "entailment".')
        self._entailment_index = labels.index("entailment")

    def compute_scores(self, replies: Sequence[str], turns: Sequence[Turn]) -> list[float]:
        """Returns 100 for each entailed reply and 0 for the others."""
        return [100.0 * is_entailed for is_entailed in self.predict_entailment(replies, turns)]

    def predict_entailment(self, replies: Sequence[str], turns: Sequence[Turn]) -> list[bool]:
        """Returns whether entailment is the top label for each reply's claims; False if none."""
        pairs = [
            (_build_premise(turn), extract_claims(reply))
            for reply, turn in zip(replies, turns, strict=True)
        ]
        unique_pairs = [(premise, claims) for premise, claims in dict.fromkeys(pairs) if claims]
        label_scores = self._encoder(unique_pairs, progress="entailment")
        entailed_pairs = {
            pair
            for pair, scores in zip(unique_pairs, label_scores, strict=True)
            if scores.argmax() == self._entailment_index
        }
        return [pair in entailed_pairs for pair in pairs]


def _build_premise(turn: Turn) -> str:
    """Prefixes the entity, since a reply may name it where the knowledge says only "here"."""
    entities = {snippet.entity for snippet in turn.cited}
    has_single_entity = len(entities) == 1 and all(entities)
    return f"{entities.pop()}: {turn.knowledge}" if has_single_entity else turn.knowledge
