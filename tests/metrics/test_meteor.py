import sys
import threading
import zipfile

import nltk
import pytest
from nltk.corpus import LazyCorpusLoader, WordNetCorpusReader

from ra2fd_jax.metrics import meteor
from ra2fd_jax.metrics.meteor import compute_sentence_meteor, ensure_wordnet


@pytest.fixture
def corpora_directory(tmp_path, monkeypatch, download):
    """Unloads WordNet, and restricts NLTK's search path to this empty directory."""
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    unloaded = LazyCorpusLoader("wordnet", WordNetCorpusReader, object())
    monkeypatch.setitem(vars(sys.modules["nltk.corpus"]), "wordnet", unloaded)
    (tmp_path / "corpora").mkdir(mode=0o700)
    return tmp_path / "corpora"


def write_empty_wordnet(corpora_directory):
    with zipfile.ZipFile(corpora_directory / "wordnet.zip", "w") as archive:
        for name in WordNetCorpusReader._FILES:
            archive.writestr(f"wordnet/{name}", "")
    (corpora_directory / "wordnet.zip").chmod(0o600)


# The score is 100 * 10PR / (9P + R) * (1 - (chunks / matches)^3 / 2).
@pytest.mark.parametrize(
    ("reply", "reference", "expected"),
    [
        ("We open at nine", "we open at nine", 100 * (1 - 1 / 128)),
        ("at nine we open", "we open at nine", 100 * (1 - 1 / 16)),
        ("we open", "we open at nine", 100 * 5 / 9.5 * (1 - 1 / 16)),
        ("dogs allowed", "dog allows", 100 * (1 - 1 / 16)),  # Stems.
        ("my car", "my auto", 100 * (1 - 1 / 16)),  # Synonyms.
        # A full stop is a token after every sentence, and "n't" is one too: six in all.
        ("No. It isn't.", "No . It is n't .", 100 * (1 - 1 / 432)),
        ("cats", "we open", 0),
        ("cats", "", 0),
    ],
)
def test_worked_examples(wordnet, reply, reference, expected):
    assert compute_sentence_meteor(reply, reference) == pytest.approx(expected)


@pytest.mark.parametrize("reply", ["", " \n", ".", "?! ..."])
def test_wordless_replies_score_zero(wordnet, reply):
    assert compute_sentence_meteor(reply, f"Well {reply} yes.") == 0


def test_installed_data_is_not_downloaded(corpora_directory, download):
    write_empty_wordnet(corpora_directory)
    assert ensure_wordnet() == ""
    download.assert_not_called()


def test_missing_data_is_downloaded(corpora_directory, download):
    download.side_effect = lambda *args, **kwargs: write_empty_wordnet(corpora_directory)
    assert ensure_wordnet() == ""
    assert download.call_args.args == ("wordnet",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("failure", [None, PermissionError("read-only home")])
def test_failed_download_is_explained_and_not_retried(corpora_directory, download, failure):
    download.side_effect = failure
    assert "python -m nltk.downloader wordnet" in ensure_wordnet()
    assert "conda-forge" in ensure_wordnet()
    download.assert_called_once()


def test_truncated_archive_counts_as_missing(corpora_directory, download):
    write_empty_wordnet(corpora_directory)
    archive = corpora_directory / "wordnet.zip"
    archive.write_bytes(archive.read_bytes()[:100])
    assert "needs WordNet" in ensure_wordnet()
    download.assert_called_once()


def test_stalled_download_times_out(corpora_directory, download, monkeypatch):
    monkeypatch.setattr(meteor, "_DOWNLOAD_TIMEOUT_SECONDS", 0.05)
    started, released, ended = threading.Event(), threading.Event(), threading.Event()

    def stall(*args, **kwargs):
        started.set()
        released.wait(30)
        ended.set()

    download.side_effect = stall
    assert "needs WordNet" in ensure_wordnet()
    assert started.wait(30) and not ended.is_set()
    released.set()
