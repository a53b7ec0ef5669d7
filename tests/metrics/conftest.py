from unittest import mock

import pytest

from ra2fd_jax.metrics import meteor


@pytest.fixture
def download(monkeypatch):
    """Mocks NLTK's downloader, which fails unless a test sets a side effect."""
    mock_download = mock.Mock(return_value=False)
    monkeypatch.setattr("nltk.download", mock_download)
    meteor.ensure_wordnet.cache_clear()
    yield mock_download
    meteor.ensure_wordnet.cache_clear()


@pytest.fixture
def wordnet(download):
    if error_message := meteor.ensure_wordnet():
        pytest.skip(error_message)
