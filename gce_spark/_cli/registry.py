"""Each command, with its arguments and its groups of options."""

from __future__ import annotations

from gce_spark._cli.arguments import Command
from gce_spark._cli.commands import (
    count,
    diff,
    drift,
    encode,
    evaluate,
    export,
    extend,
    fit,
    history,
    inspect,
    neighbors,
    rollback,
    run,
    train,
)
from gce_spark._options.groups import (
    Aligning,
    Counting,
    Drifting,
    Encoding,
    Evaluating,
    Exporting,
    Extending,
    FeatureOptions,
    FrequencyLimits,
    LookupTable,
    NeighborSearch,
    Reading,
    Session,
    Training,
    Writing,
)

_INPUT, _SPARK = ("input",), (Reading, Session)
_FITTING = ("columns", "start", "overwrite_model", "keep_versions")
COMMANDS = {
    "run": Command(
        run.execute,
        _INPUT,
        ("model", "output"),
        _FITTING,
        (Counting, Training, Encoding, Writing, *_SPARK),
    ),
    "fit": Command(fit.execute, _INPUT, ("model",), _FITTING, (Counting, Training, *_SPARK)),
    "count": Command(
        count.execute, _INPUT, ("counts",), ("columns", "overwrite_counts"), (Counting, *_SPARK)
    ),
    "train": Command(
        train.execute,
        (),
        ("counts", "model"),
        ("overwrite_model", "keep_versions"),
        (Training, FrequencyLimits, FeatureOptions),
    ),
    "encode": Command(
        encode.execute,
        _INPUT,
        ("model", "output"),
        ("version", "select", "events", "backfill"),
        (Encoding, Writing, *_SPARK),
    ),
    "extend": Command(
        extend.execute,
        _INPUT,
        ("base", "model"),
        ("counts", "overwrite_model", "keep_versions"),
        (Extending, Counting, *_SPARK),
    ),
    "drift": Command(
        drift.execute,
        _INPUT,
        ("model",),
        ("counts", "version", "select", "html", "labels", "fail_on"),
        (Drifting, *_SPARK),
    ),
    "evaluate": Command(
        evaluate.execute, _INPUT, (), ("columns",), (Evaluating, Counting, Training, *_SPARK)
    ),
    "inspect": Command(
        inspect.execute,
        ("model",),
        (),
        ("version", "html", "labels", "column", "value", "k"),
        (Session,),
    ),
    "diff": Command(diff.execute, ("a", "b"), (), (), (Aligning,)),
    "export": Command(
        export.execute,
        ("model",),
        ("output",),
        ("version", "select"),
        (Exporting, LookupTable, Session),
    ),
    "neighbors": Command(
        neighbors.execute,
        ("model",),
        ("column",),
        ("output", "version", "labels"),
        (NeighborSearch, Exporting, Session),
    ),
    "history": Command(history.execute, ("model",), (), (), ()),
    "rollback": Command(rollback.execute, ("model", "version"), (), (), ()),
}
