import random
import re

from ra2fd_jax.data.histories import Utterance, build_alternating_history


def test_speakers_alternate_and_end_with_the_user_without_losing_text():
    rng = random.Random(0)
    for _ in range(300):
        texts = rng.choices(["u", "s", " "], k=rng.randrange(7))
        history = build_alternating_history(Utterance(text == "u", text) for text in texts)
        nonblank_text = "".join(texts).replace(" ", "")
        runs = re.findall("u+|s+", nonblank_text) if nonblank_text.endswith("u") else []
        assert history == tuple(" ".join(run) for run in runs)
