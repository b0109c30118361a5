"""The tests of writing, gathered to be run again on another engine, cluster or store."""

from tests.safety.test_losses import (  # noqa: F401
    test_a_run_that_fails_in_its_write_leaves_the_model,
    test_a_source_that_is_replaced_during_a_write,
    test_an_append_never_stays_in_another_space,
    test_refused_and_skipped_runs_change_nothing,
)
from tests.safety.test_races import test_another_process_overwrites_during_an_append  # noqa: F401
from tests.safety.test_rewriting import *  # noqa: F403
from tests.test_writing import *  # noqa: F403
