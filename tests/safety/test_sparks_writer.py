"""The tests of writing, which ran on the direct engine, again on Spark's writer."""

import pytest

from tests.safety.writing_suite import *  # noqa: F403

pytestmark = pytest.mark.usefixtures("sparks_writer")
