"""Ranks the teacher's candidates by faithfulness and fluency: RA2FD section 4.2."""

from collections.abc import Sequence

from ra2fd_jax.data.formats.label_files import Candidate
from ra2fd_jax.data.records import Turn
from ra2fd_jax.metrics.overlap import compute_knowledge_f1, compute_rouge_l, compute_sentence_bleu


def rank_candidates(replies: Sequence[str], turn: Turn) -> list[Candidate]:
    """Returns the distinct non-empty `replies` by decreasing score, the order of RA2FD eq. 6.

    `replies` come from the teacher's beam search (eq. 2), and ties keep their order. The score is
    KF1 + BLEU + ROUGE-L, as in the authors' code; the paper's text would add METEOR and BERTScore.
    """
    candidates = [
        Candidate(
            text=text,
            kf1=compute_knowledge_f1(text, turn.knowledge),
            bleu=compute_sentence_bleu(text, turn.response),
            rouge_l=compute_rouge_l(text, turn.response),
        )
        for text in dict.fromkeys(filter(None, replies))
    ]
    return sorted(candidates, key=lambda candidate: -candidate.score)
