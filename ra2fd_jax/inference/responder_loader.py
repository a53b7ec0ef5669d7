"""Builds the Responder that the flags of the generate, chat and serve commands describe."""

import dataclasses
import functools

from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.exports import Export
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.retrieval.retriever import Retriever
from ra2fd_jax.runtime import hardware
from ra2fd_jax.runtime.process import enable_compilation_cache
from ra2fd_jax.runtime.sharding import MeshConfig


@dataclasses.dataclass(frozen=True)
class ResponderLoader:
    """Opens `export` separately, so that inputs are validated before the weights are read.

    The fields are named after the flags. See `Responder.load` for those without a comment.
    """

    model: str
    dtype: str = "auto"
    fsdp: int = 0
    tensor: int = 0
    knowledge: str = ""  # A knowledge file or a retriever directory.
    retriever: str = ""  # A key of `RETRIEVAL_METHODS`.
    fallback: bool = True

    @property
    def uses_retrieval(self) -> bool:
        return bool(self.knowledge or self.retriever)

    @functools.cached_property
    def export(self) -> Export:
        enable_compilation_cache()
        export = Export.open(self.model)
        if self.uses_retrieval:
            export.validate_uses_knowledge()
        return export

    def load_responder(self) -> Responder:
        export, dtype = self.export, hardware.resolve_compute_dtype(self.dtype)
        mesh_config = MeshConfig(self.fsdp, self.tensor)
        retriever = None
        if self.uses_retrieval:
            overrides = {"method": self.retriever} if self.retriever else {}
            retriever = Retriever.load(self.knowledge, dtype, **overrides)
        return Responder.from_export(export, dtype, mesh_config, retriever, self.fallback)

    def load_chat_responder(self) -> Responder:
        """Like `load_responder`, but raises InputError unless a history alone is enough input."""
        if self.export.uses_knowledge and not self.knowledge:
            raise InputError(
                f"{self.model} needs knowledge in its prompt. Pass --knowledge with a knowledge "
                "file or a run's retriever directory, or use a student's export."
            )
        responder = self.load_responder()
        if responder.retriever and not responder.retriever.snippets:
            raise InputError(f"{self.knowledge} has no knowledge base to search.")
        return responder
