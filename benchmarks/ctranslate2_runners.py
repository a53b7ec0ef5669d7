"""The benchmark rounds of CTranslate2, in int8 on a CPU."""

import functools
import os
from pathlib import Path

import ctranslate2
import tokenizers

from benchmarks.timing import RoundFunction
from benchmarks.workload import REPLY_TOKENS, SourceBatches


def get_peak_device_bytes() -> float:
    return 0


@functools.cache
def convert_model(model: str) -> None:
    """Writes the converted model to the directory `model`.ct2."""
    ctranslate2.converters.TransformersConverter(model).convert(f"{model}.ct2", quantization="int8")


def prepare_decoding(
    model: str, batches: SourceBatches, options: dict, is_causal: bool
) -> RoundFunction:
    id_to_token = tokenizers.Tokenizer.from_file(str(Path(model) / "tokenizer.json")).id_to_token
    token_batches = [[[*map(id_to_token, source)] for source in batch] for batch in batches]
    load_options = {"compute_type": "int8", "intra_threads": len(os.sched_getaffinity(0))}
    search_options = {
        "beam_size": options["num_beams"],
        "num_hypotheses": options["num_return_sequences"],
    }
    if is_causal:
        generate = ctranslate2.Generator(f"{model}.ct2", **load_options).generate_batch
        search_options |= {
            "min_length": REPLY_TOKENS,
            "max_length": REPLY_TOKENS,
            "include_prompt_in_result": False,
        }
    else:
        generate = ctranslate2.Translator(f"{model}.ct2", **load_options).translate_batch
        search_options |= {"min_decoding_length": REPLY_TOKENS, "max_decoding_length": REPLY_TOKENS}

    def run_round() -> float:
        results = [
            result for batch in token_batches for result in generate(batch, **search_options)
        ]
        lengths = {
            len((result.sequences if is_causal else result.hypotheses)[0]) for result in results
        }
        assert lengths == {REPLY_TOKENS}, lengths
        return len(results)

    return run_round
