"""Package metadata. Tool settings are in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

JAX_VERSIONS = ">=0.12.2"
PEERS = ["bert-score>=0.3.13", "ctranslate2>=4.9", "peft>=0.22", "torch>=2.16"]
SERVE = ["fastapi>=0.171", "pydantic>=2.14", "starlette>=1.6", "uvicorn>=0.59"]

setup(
    name="ra2fd-jax",
    version="0.2.0",
    description="Train dialogue models that stay faithful to a body of knowledge, in JAX",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=[*find_packages(include=["ra2fd_jax*"]), "ra2fd_jax.configs"],
    package_dir={"ra2fd_jax.configs": "configs"},
    package_data={
        "ra2fd_jax": ["py.typed"],
        "ra2fd_jax.data": ["demo/*"],
        "ra2fd_jax.report": ["templates/*"],
        "ra2fd_jax.serving": ["chat.html"],
        "ra2fd_jax.pipeline.reporting": ["templates/*"],
    },
    entry_points={"console_scripts": ["ra2fd = ra2fd_jax.commands.main:main"]},
    install_requires=[
        "absl-py>=2.5",
        "beautifulsoup4>=4.15",
        "bm25s>=0.3.18",
        "datasets>=5.3",
        "filelock>=4.7",
        "flax>=0.12.13",
        "huggingface-hub>=2.9",
        f"jax{JAX_VERSIONS}",
        "jinja2>=3.1.6",
        "markdown-it-py>=4.4",
        "matplotlib>=3.11",
        "ml-collections>=1.1",
        "nltk>=3.10",
        "numpy>=2.5",
        "openpyxl>=3.1.5",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "phonenumbers>=9.0",
        "pooch>=1.9",
        "pyarrow>=27",
        "PyStemmer>=3.2",
        "python-stdnum>=2.2",
        "PyYAML>=6.0",
        "rich>=15",
        "rouge==1.0.0",  # The DSTC9 scorer's. 1.0.1 counts n-grams differently.
        "rouge-score>=0.1.2",
        "sacrebleu>=2.6",
        "safetensors>=0.8",
        "tensorboard>=2.22",
        "tensorboardX>=2.6.5",
        "tokenizers>=0.23",  # transformers sets the upper bound.
        "tqdm>=4.70",
        "transformers>=5.27",
    ],
    extras_require={
        "cuda": [f"jax[cuda13]{JAX_VERSIONS}"],
        "tpu": [f"jax[tpu]{JAX_VERSIONS}"],
        "meteor": ["pycocoevalcap>=1.2"],  # Carries the Java METEOR 1.5.
        "serve": SERVE,
        # Python 3.14 only: tensorflow-text has no build for 3.15.
        "tf": [
            "numpy<2.6",  # TensorFlow 2.22 fails at import with 2.6.
            "sentencepiece>=0.2.3",
            "tensorflow>=2.22",
            "tensorflow-text>=2.22",
        ],
        "test": [
            "import-linter>=2.18",
            "mypy>=2.5",
            "openai>=3.79",
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "ruff>=0.17",
            "sentence-transformers>=6.3",
            "sentencepiece>=0.2.3",
            *PEERS,
            *SERVE,
        ],
        "bench": PEERS + SERVE,
    },
)
