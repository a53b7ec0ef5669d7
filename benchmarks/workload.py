"""The token ids, texts and generation options that every implementation receives."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CANDIDATE_COUNT = 5
REPLY_TOKENS = 30
LEARNING_RATE = 1e-5
SourceBatches = list[list[list[int]]]


class LengthDistribution(NamedTuple):
    """A clipped log-normal distribution of token counts."""

    median: int
    log_std: float
    maximum: int


# "short" and "long" approximate DSTC9 and SARCAT. Never profile on "mixed": it measures how tuning
# on the other two generalizes.
SOURCE_LENGTHS = {
    "short": LengthDistribution(72, 0.4, 280),
    "long": LengthDistribution(320, 0.35, 512),
    "mixed": LengthDistribution(130, 0.8, 768),
}
_TARGET_LENGTHS = LengthDistribution(23, 0.25, 60)


@dataclasses.dataclass(frozen=True)
class Example:
    """The token ids of a source and of its candidate replies."""

    source: list[int]
    targets: list[list[int]]

    @property
    def token_count(self) -> int:
        return len(self.source) + sum(map(len, self.targets))


def make_generation_options(beam_count: int = 5, return_count: int = 1) -> dict[str, Any]:
    """Returns Hugging Face options that force every reply to `REPLY_TOKENS` tokens."""
    return {
        "min_new_tokens": REPLY_TOKENS,
        "max_new_tokens": REPLY_TOKENS,
        "no_repeat_ngram_size": 0,
        "num_beams": beam_count,
        "num_return_sequences": return_count,
    }


def make_random_examples(length: str, candidate_count: int = 1, count: int = 2048) -> list[Example]:
    """Each candidate shares a prefix with an earlier one, as the outputs of beam search do."""
    rng = np.random.default_rng(0)

    def sample_ids(size: int) -> list[int]:
        return rng.integers(10, 32000, size).tolist()

    def sample_sequence(lengths: LengthDistribution) -> list[int]:
        size = rng.lognormal(np.log(lengths.median), lengths.log_std)
        return sample_ids(int(np.clip(size, 6, lengths.maximum)))

    examples = [
        Example(sample_sequence(SOURCE_LENGTHS[length]), [sample_sequence(_TARGET_LENGTHS)])
        for _ in range(count)
    ]
    for targets in (example.targets for example in examples):
        while len(targets) < candidate_count:
            parent = targets[rng.integers(len(targets))]
            prefix_length = int(rng.integers(len(parent) // 5, len(parent)))
            targets.append(parent[:prefix_length] + sample_ids(len(parent) - prefix_length))
    return examples


def make_sorted_batches(
    examples: list[Example], batch_size: int, batch_count: int
) -> list[list[Example]]:
    """Returns batches at evenly spaced offsets of `examples` sorted by source length."""
    sorted_examples = sorted(examples, key=lambda example: len(example.source))
    starts = (np.arange(batch_count) + 0.5) / batch_count * (len(examples) - batch_size)
    return [sorted_examples[start : start + batch_size] for start in starts.astype(int)]


def read_demo_turns(split: str = "test") -> list[dict]:
    """Returns the JSON rows of a split of the demo data."""
    path = Path(__file__).parents[1] / f"ra2fd_jax/data/demo/{split}.jsonl"
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
