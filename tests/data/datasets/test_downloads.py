import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import huggingface_hub
import pooch
import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.datasets import downloads
from ra2fd_jax.errors import InputError


def list_cached_paths(cache_directory):
    return [path for path in cache_directory.iterdir() if path.suffix != ".lock"]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Points the downloads at a loopback server over `tmp_path`, and at an empty cache."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "DSTC9_URL", f"{url}/dstc9")
        monkeypatch.setattr(downloads, "WOW_URL", f"{url}/wow.tar.gz")
        monkeypatch.setattr(downloads, "MULTIDOC2DIAL_URL", f"{url}/release.zip")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache" / name)
        yield tmp_path / "cache" / "ra2fd-jax"
        server.shutdown()


@pytest.fixture
def wow_archive(raw_wow_directory):
    return Path(shutil.make_archive(str(raw_wow_directory), "gztar", raw_wow_directory))


def test_dstc9_is_downloaded_once(dstc9_directory):
    expected = load_corpus("dstc9", str(dstc9_directory))
    assert load_corpus("dstc9") == expected
    shutil.rmtree(dstc9_directory)
    assert load_corpus("dstc9") == expected


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_text("<p>Sign in")])
def test_failed_download_leaves_the_cache_empty(dstc9_directory, cache_directory, corrupt_file):
    corrupt_file(dstc9_directory / "data_eval/test/labels.json")
    with pytest.raises(InputError, match=r"download dstc9 .*set data\.dir"):
        load_corpus("dstc9")
    assert list_cached_paths(cache_directory) == []


def test_wow_is_downloaded_once_and_extracted(
    raw_wow_directory, wow_archive, cache_directory, monkeypatch
):
    digest = hashlib.sha256(wow_archive.read_bytes()).hexdigest()
    monkeypatch.setattr(downloads, "WOW_SHA256", digest)
    assert load_corpus("wow") == load_corpus("wow", str(raw_wow_directory))
    wow_archive.unlink()
    assert load_corpus("wow", "", "unseen") == load_corpus("wow", str(raw_wow_directory), "unseen")
    assert list_cached_paths(cache_directory) == [cache_directory / "wow"]


def test_archive_with_a_wrong_checksum_is_rejected(wow_archive, cache_directory):
    with pytest.raises(InputError, match=r"set data\.dir.*SHA256"):
        load_corpus("wow")
    assert list_cached_paths(cache_directory) == []


def make_zip_archive(directory):
    return Path(shutil.make_archive(str(directory), "zip", directory))


def test_multidoc2dial_is_downloaded_once_and_extracted(multidoc2dial_directory, cache_directory):
    archive = make_zip_archive(multidoc2dial_directory.parent)
    expected = load_corpus("multidoc2dial", str(multidoc2dial_directory))
    assert load_corpus("multidoc2dial") == expected
    archive.unlink()
    assert load_corpus("multidoc2dial") == expected
    assert list_cached_paths(cache_directory) == [cache_directory / "multidoc2dial"]


@pytest.mark.parametrize("is_zip", [False, True])
def test_unreadable_multidoc2dial_archive_is_not_cached(
    multidoc2dial_directory, cache_directory, is_zip
):
    (multidoc2dial_directory / "multidoc2dial_dial_train.json").unlink()
    archive = make_zip_archive(multidoc2dial_directory.parent)
    if not is_zip:
        archive.write_text("<p>Sign in")
    cause = "dial_train.json cannot be read" if is_zip else "not a zip file"
    with pytest.raises(InputError, match=rf"download multidoc2dial .*set data\.dir.*{cause}"):
        load_corpus("multidoc2dial")
    assert list_cached_paths(cache_directory) == []


def test_faithdial_downloads_only_json_files_at_the_pinned_revision(
    faithdial_directory, monkeypatch
):
    requests = []

    def download(repo_id, filename, *, repo_type, revision):
        requests.append((repo_id, repo_type, revision, filename))
        return str(faithdial_directory / filename)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load_corpus("faithdial", test_split="unseen").test[0].response == "test_topic_split"
    assert requests == [
        ("McGill-NLP/FaithDial", "dataset", downloads.FAITHDIAL_REVISION, f"data/{name}.json")
        for name in ("train", "valid", "test_topic_split")
    ]


def test_faithdial_downloads_wow_only_for_choices_without_a_local_directory(
    faithdial_directory, wow_archive, cache_directory, monkeypatch
):
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name, **kwargs: faithdial_directory / name
    )
    load_corpus("faithdial")
    load_corpus("faithdial", str(faithdial_directory), choices_for=("test",))
    assert not cache_directory.exists()
    with pytest.raises(InputError, match=r"download wow .*set data\.wow_dir"):
        load_corpus("faithdial", choices_for=("test",))
    digest = hashlib.sha256(wow_archive.read_bytes()).hexdigest()
    monkeypatch.setattr(downloads, "WOW_SHA256", digest)
    (note,) = load_corpus("faithdial", choices_for=("test",)).retrieval_notes
    assert note.startswith("2 of FaithDial's 2 test turns match no")
    assert list_cached_paths(cache_directory) == [cache_directory / "wow"]


def test_unreachable_hub_error_names_the_config_key_and_cause(monkeypatch):
    def download(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=r"set data\.dir.*no route"):
        load_corpus("faithdial")
