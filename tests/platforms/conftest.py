import sys

import pytest

from tests import support


@pytest.fixture(scope="session")
def jars(tmp_path_factory):
    """Fetched in another process, so that no classic session lives beside a Connect client."""
    folder = tmp_path_factory.mktemp("jars")
    support.run(sys.executable, "jobs/fetch_jars.py", folder)
    return folder
