"""NLTK's METEOR and its WordNet data. It is not comparable with the Java METEOR 1.5."""

import contextlib
import functools
import io
import threading
import types
import zipfile

from ra2fd_jax.metrics.overlap import drop_wordless_text

_DOWNLOAD_TIMEOUT_SECONDS = 60


def compute_sentence_meteor(reply: str, reference: str) -> float:
    """Returns METEOR, from 0 to 100."""
    return 100 * compute_token_meteor(_tokenize(drop_wordless_text(reply)), _tokenize(reference))


def compute_token_meteor(hypothesis_tokens: list[str], reference_tokens: list[str]) -> float:
    """Returns METEOR, from 0 to 1, for tokenized text."""
    from nltk.translate.meteor_score import single_meteor_score

    lexicon = _get_cached_lexicon()
    return single_meteor_score(
        reference_tokens, hypothesis_tokens, stemmer=lexicon, wordnet=lexicon
    )


@functools.cache
def ensure_wordnet() -> str:
    """Loads WordNet, downloading it if necessary. Returns "" on success, else an error message."""
    if _try_load_wordnet():
        return ""
    # NLTK's downloader has no timeout, so a firewall that drops packets would block the run.
    download_thread = threading.Thread(target=_download_wordnet, daemon=True)
    download_thread.start()
    download_thread.join(_DOWNLOAD_TIMEOUT_SECONDS)
    if _try_load_wordnet():
        return ""
    # A copy is necessary, because recent NLTK rejects conda's hard-linked, group-writable files.
    return (
        "METEOR needs WordNet, which NLTK could neither load nor download. Run `python -m "
        "nltk.downloader wordnet`, or copy lib/nltk_data/corpora/wordnet from conda-forge's "
        "nltk_data into ~/nltk_data/corpora (or $NLTK_DATA/corpora) and `chmod -R go-w` the copy."
    )


def _tokenize(text: str) -> list[str]:
    """The DialDoc scorer's `word_tokenize`, except that an untrained Punkt splits the sentences.

    conda-forge has the trained model only as a pickle, which NLTK no longer reads.
    """
    from nltk.tokenize import PunktSentenceTokenizer, word_tokenize

    sentences = PunktSentenceTokenizer().tokenize(text)
    return [word for sentence in sentences for word in word_tokenize(sentence, preserve_line=True)]


@functools.cache
def _get_cached_lexicon() -> types.SimpleNamespace:
    """NLTK's default stemmer and WordNet with memoized look-ups, which dominate the time."""
    from nltk.corpus import wordnet
    from nltk.stem.porter import PorterStemmer

    memoize = functools.lru_cache(2**16)
    return types.SimpleNamespace(
        stem=memoize(PorterStemmer().stem), synsets=memoize(wordnet.synsets)
    )


def _try_load_wordnet() -> bool:
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
    except (LookupError, OSError, zipfile.BadZipFile):  # Missing, unreadable or truncated.
        return False
    return True


def _download_wordnet() -> None:
    import nltk

    # It reports some failures by return value and others by exception. Loading detects both.
    with contextlib.suppress(Exception):
        nltk.download("wordnet", quiet=True, print_error_to=io.StringIO())
