"""The settings of each public function: its groups of options, as one object."""

from __future__ import annotations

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
    Output,
    Reading,
    Saving,
    Training,
    Writing,
)
from gce_spark._values.vocabulary import Limits


class ForRead(Reading, Output):
    pass


class ForCount(Counting, Output):
    pass


class ForTrain(Training, FrequencyLimits, FeatureOptions, Output):
    pass


class ForFit(ForCount, Training):
    @property
    def limits(self) -> Limits:
        return super().limits._replace(min_count=self.min_count or self.entry.min_count)


class ForExtend(ForCount, Extending):
    pass


class ForEncode(Encoding, Output):
    pass


class ForWrite(ForEncode, Writing):
    pass


class ForRun(ForFit, ForWrite, Saving):
    pass


class ForNeighbors(NeighborSearch, Exporting, Output):
    pass


class ForExport(Exporting, LookupTable, Output):
    pass


class ForDiff(Aligning, Output):
    pass


class ForDrift(Drifting, Output):
    pass


class ForEvaluate(ForFit, Evaluating):
    pass
