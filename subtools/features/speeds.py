"""Audio at another speed sounds like someone else, and serves as a new speaker."""

import re
from typing import Annotated

from pydantic import Field

Speeds = tuple[Annotated[float, Field(ge=0.5, le=2)], ...]


def at_speed(name: str, speed: float) -> str:
    """The id of an utterance's or a speaker's copy at this speed."""
    return name if speed == 1 else f"sp{speed:g}-{name}"


def without_speed(name: str) -> str:
    """Kaldi's prefixes are the same as ours."""
    return re.sub(r"^(sp\d\.\d+-|sp2-)+", "", name)
