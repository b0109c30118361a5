import sys

import pytest

from tests import support


def pytest_collection_modifyitems(items):
    """The longest comes first, so that the other process has the rest to do meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_spark35.py")


@pytest.fixture(scope="session")
def jars(tmp_path_factory):
    """Fetched in another process, so that no classic session lives beside a Connect client."""
    folder = tmp_path_factory.mktemp("jars")
    support.run(sys.executable, "jobs/fetch_jars.py", folder)
    return folder
