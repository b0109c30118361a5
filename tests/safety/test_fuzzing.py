"""Our own parsers give a result or one of our errors, quickly, whatever the bytes.

GCE_SPARK_FUZZ_SECONDS sets how long each is tried.
"""

import os
import random
import time
from contextlib import suppress

import pyarrow as pa
import pytest

from gce_spark._options.groups import Reading
from gce_spark._spark.read import csv_files
from gce_spark._values.keys import usual_spelling
from gce_spark._values.row_format import RowFormat
from gce_spark.errors import GceError
from tests.test_reading import VARIANTS

SECONDS = float(os.environ.get("GCE_SPARK_FUZZ_SECONDS", 3))
SLOWEST = 5
PIECES = [
    *(c.encode() for c in '",;\t|\\\n\r \0.-:TZ09é²'),
    b'""',
    b"sep=",
    b"\xff",
    b"2024",
    b'\\"',
]


def parse_csv(data, rng):
    settings = Reading(
        escape=rng.choice([None, None, "double", "backslash"]),
        delimiter=rng.choice([None, None, ",", " ", "]", "^"]),
        skip_rows=rng.choice([None, None, 0, 2]),
    )
    content, encoding = csv_files._decode(data, settings, "f", whole=True)
    form = csv_files._sniff(content, encoding, settings, "f")
    csv_files._table(csv_files._rows(content, form, "f"), form)


def parse_keys(data, rng):
    usual_spelling(data.decode(errors="replace"))
    RowFormat(("a", "b"), ("string", "string")).split(pa.array([data]))


def mutated(seeds, rng):
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.randint(1, 6)):
        at, other = (rng.randint(0, len(data)) for _ in range(2))
        piece = rng.choice(
            [
                b"".join(rng.choices(PIECES, k=rng.randint(1, 3))),
                rng.randbytes(1),
                data[other : other + 9],
            ]
        )
        data[at : at + rng.choice([0, 0, 1, 9])] = piece * rng.choice([0, *[1] * 30, 50, 20_000])
    return bytes(data)


@pytest.mark.parametrize(
    ("parse", "seeds"),
    [
        (parse_csv, [v if isinstance(v, bytes) else v.encode() for v in VARIANTS.values()]),
        (parse_keys, [b"2024-01-02T03:04:05.5+01:00", b"0.10000000149011612", b"4.0", b"a\xffb"]),
    ],
    ids=["csv", "keys"],
)
def test_no_input_crashes_or_hangs(parse, seeds):
    deadline, parsed, seed = time.monotonic() + SECONDS, 0, 0
    while (started := time.monotonic()) < deadline:
        rng = random.Random(seed := seed + 1)
        with suppress(GceError):
            parse(mutated(seeds, rng), rng)
            parsed += 1
        assert time.monotonic() - started < SLOWEST, f"seed {seed}"
    print(f"{seed:,} inputs, {parsed:,} of them accepted")
    assert parsed
