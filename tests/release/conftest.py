import io
import subprocess
import tarfile

import pytest

from tests.support import ROOT


@pytest.fixture
def released_package(tmp_path_factory):
    """Gives a folder that holds a released commit's own gce_spark."""

    def extract(commit):
        command = ["git", "archive", commit, "gce_spark"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip("this clone lacks the released commit")
        folder = tmp_path_factory.mktemp("release")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        return folder

    return extract
