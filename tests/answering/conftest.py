import csv
from pathlib import Path

import pytest

from ra2fd_jax.data.records import Snippet

EXAMPLE_FAQ_PATH = Path(__file__).parents[2] / "examples" / "faq.csv"


@pytest.fixture(scope="session")
def example_snippets():
    with EXAMPLE_FAQ_PATH.open(encoding="utf-8", newline="") as file:
        return [
            Snippet(row["Question"], row["Answer"], row["Entity"]) for row in csv.DictReader(file)
        ]
