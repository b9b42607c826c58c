"""Usage: check_held_out.py CONFIG [KEY.SUB=VALUE]...

Stops if the model that the config starts from has learnt from the speakers of data/dev or data/test.
"""

import sys
from pathlib import Path

from subtools.errors import exit_on_error
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.fitting import check_held_out
from subtools.speaker.start import start_model

with exit_on_error("see README.md on start_from"):
    if (config := SpeakerConfig.read(Path(sys.argv[1]), sys.argv[2:])).start_from:
        for name in ("test", "dev"):
            check_held_out(Path("data", name), start_model(config).description.heard)
