"""Runs launch/train.py with the same flags, and prints the fraction of its time by activity.

python -m benchmarks.whole_run --config=configs/dstc9.py:small
"""

import collections
import functools
import time
from collections.abc import Callable
from typing import Any

_START_TIME = time.perf_counter()  # Before importing JAX, which is part of a run's time.
_seconds_by_activity: dict[str, float] = collections.defaultdict(float)


def add_timer(activity: str, function: Callable) -> Any:
    """Returns `function` with a timer that waits for the result and excludes compilation."""
    import jax

    def call_with_timer(*arguments: Any) -> Any:
        start_time, compile_seconds = time.perf_counter(), _seconds_by_activity["compiling"]
        result = jax.block_until_ready(function(*arguments))
        compile_seconds = _seconds_by_activity["compiling"] - compile_seconds
        _seconds_by_activity[activity] += time.perf_counter() - start_time - compile_seconds
        return result

    return call_with_timer


def main() -> None:
    import jax

    from ra2fd_jax.commands import train
    from ra2fd_jax.decoding import generator
    from ra2fd_jax.retrieval import encoder_runner
    from ra2fd_jax.training import step

    spans: list[tuple[float, float]] = []

    def record_compile_span(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            while spans and spans[-1][0] >= start_time:  # Spans nest, and inner ones end first.
                inner_start, inner_end = spans.pop()
                _seconds_by_activity["compiling"] -= inner_end - inner_start
            spans.append((start_time, end_time))
            _seconds_by_activity["compiling"] += end_time - start_time

    jax.monitoring.register_event_time_span_listener(record_compile_span)
    get_generate = generator._get_jitted_generate
    generator._get_jitted_generate = functools.cache(lambda: add_timer("decoding", get_generate()))
    step._train_step = add_timer("training", step._train_step)
    encoder_runner._apply_encoder = add_timer("encoders", encoder_runner._apply_encoder)
    try:
        train.main()
    finally:
        total_seconds = time.perf_counter() - _START_TIME
        other_seconds = total_seconds - sum(_seconds_by_activity.values())
        fractions = [
            f"{activity} {seconds / total_seconds:.1%}"
            for activity, seconds in (_seconds_by_activity | {"other": other_seconds}).items()
        ]
        print(f"{total_seconds:.0f} s:", ", ".join(fractions))


if __name__ == "__main__":
    main()
