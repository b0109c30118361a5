"""Each command, with its arguments and its groups of options."""

from __future__ import annotations

from gce_spark._cli import looking, making
from gce_spark._cli.arguments import Command
from gce_spark._options.groups import (
    Aligning,
    Counting,
    Drifting,
    Encoding,
    Evaluating,
    Exporting,
    Extending,
    Featuring,
    Folding,
    Neighboring,
    Reading,
    Session,
    Tabling,
    Training,
    Writing,
)

_INPUT, _SPARK = ("input",), (Reading, Session)
_FITTING = ("columns", "start", "overwrite_model", "keep_versions")
COMMANDS = {
    "run": Command(
        making.whole_job,
        _INPUT,
        ("model", "output"),
        _FITTING,
        (Counting, Training, Encoding, Writing, *_SPARK),
    ),
    "fit": Command(making.fit, _INPUT, ("model",), _FITTING, (Counting, Training, *_SPARK)),
    "count": Command(
        making.count, _INPUT, ("counts",), ("columns", "overwrite_counts"), (Counting, *_SPARK)
    ),
    "train": Command(
        making.train,
        (),
        ("counts", "model"),
        ("overwrite_model", "keep_versions"),
        (Training, Folding, Featuring),
    ),
    "encode": Command(
        making.encode,
        _INPUT,
        ("model", "output"),
        ("version", "select"),
        (Encoding, Writing, *_SPARK),
    ),
    "extend": Command(
        making.extend,
        _INPUT,
        ("base", "model"),
        ("counts", "overwrite_model", "keep_versions"),
        (Extending, Counting, *_SPARK),
    ),
    "drift": Command(
        looking.drift,
        _INPUT,
        ("model",),
        ("counts", "version", "select", "html", "fail_on"),
        (Drifting, *_SPARK),
    ),
    "evaluate": Command(
        looking.evaluate, _INPUT, (), ("columns",), (Evaluating, Counting, Training, *_SPARK)
    ),
    "inspect": Command(
        looking.inspect, ("model",), (), ("version", "html", "column", "value", "k"), (Session,)
    ),
    "diff": Command(looking.diff, ("a", "b"), (), (), (Aligning,)),
    "export": Command(
        looking.export,
        ("model",),
        ("output",),
        ("version", "select"),
        (Exporting, Tabling, Session),
    ),
    "neighbors": Command(
        looking.neighbors,
        ("model",),
        ("column",),
        ("output", "version"),
        (Neighboring, Exporting, Session),
    ),
    "history": Command(looking.history, ("model",), (), (), ()),
    "rollback": Command(looking.rollback, ("model", "version"), (), (), ()),
}
