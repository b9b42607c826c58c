"""The fan-out for work that reads a data directory through a `FeatureReader`."""

from pathlib import Path

import numpy as np

from subtools.data.directory import DataDir, Keyed
from subtools.data.fanout import Output, Work, fan_out
from subtools.features.options import FeatureOptions
from subtools.features.reader import shortcuts
from subtools.jobs.dispatch import Jobs
from subtools.options import Options


def fan_out_features(
    options: FeatureOptions,
    work: Work,
    data: DataDir,
    settings: Options,
    stem: Path,
    log: Path,
    jobs: Jobs,
    keep: Keyed = "recording",
) -> Output:
    """The output stays up to date when features of ours come or go, since the audio gives the same."""
    return fan_out(work, data, settings, stem, log, jobs, keep, shortcuts(data), lambda: _warm_up(options))


def _warm_up(options: FeatureOptions) -> None:
    """Load the compiled loops, and so also find out whether the options can work."""
    from subtools.data.compression import compress
    from subtools.features.from_audio import extractor_for

    compress(extractor_for(options)([np.zeros(options.length + 9 * options.shift, np.float32)]).frames[:])
