"""Path flags accept only local paths."""

import pytest

from tests.pipeline.tiny_run import run_script


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--config=demo", "--workdir=gs://bucket/run"],
        ["update", "--workdir=run", "--knowledge=faq.csv", "--output=s3://bucket/run"],
        ["export", "--workdir=run", "--output=gs://bucket/export"],
        ["compare", "--output=report", "--runs=run,gs://bucket/run"],
    ],
)
def test_a_url_is_rejected_and_creates_no_local_directory(tmp_path, arguments):
    result = run_script(*arguments, cwd=tmp_path)
    flag_name, url = arguments[-1].replace("run,", "").split("=")
    assert result.stderr.startswith(f"Error: {flag_name}={url} is a URL")
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
