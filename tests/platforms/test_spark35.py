"""The core tests again, on Spark 3.5 with delta-spark 3.3 and pandas 1.5."""

from tests import support

CORE = [
    "keys",
    "counting",
    "encoding",
    "reading",
    "writing",
    "storage",
    "cli",
    "baskets",
    "statistics",
]
SAFETY = ["direct", "rewriting"]
TEMPORAL = [
    "spark_gives_what_pandas_gives[price]",
    "either_engine_writes_a_backfill_and_the_next_day",
]
OTHERS = [
    "update.py::test_a_night_writes_what_has_changed_and_nothing_else",
    "sums.py::test_the_broadcast_the_join_and_lookup_give_the_same_floats[2-periods]",
]
# These need libraries that are not installed there.
NEED_MORE = "(evaluate_prints or diffpool or repeated_column or word2vec or node2vec)"


def test_the_core_tests_pass():
    python = support.ROOT / ".venv-spark35/bin/python"
    files = [f"tests/test_{name}.py" for name in CORE]
    files += [f"tests/test_temporal.py::test_{name}" for name in TEMPORAL]
    files += [f"tests/test_{name}" for name in OTHERS]
    files += [f"tests/safety/test_{name}.py" for name in SAFETY]
    done = support.run(
        python,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--show-capture=no",
        "-k",
        f"not {NEED_MORE}",
        *files,
        timeout=1_800,
    )
    assert " passed" in done.stdout
