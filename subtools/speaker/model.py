"""A speaker model's directory."""

from typing import Any

from subtools.features.frontend import FrontEnd
from subtools.inference.model import Description, Model
from subtools.nn.config import XvectorConfig


class SpeakerDescription(Description):
    frontend: FrontEnd
    network: XvectorConfig
    speakers: tuple[str, ...]  # In the order of the head's rows.


class SpeakerModel(Model[SpeakerDescription]):
    task, schema = "speaker", SpeakerDescription

    def untrained_network(self) -> Any:
        from subtools.nn.xvector import Xvector

        return Xvector(self.description.frontend.features.dim, self.description.network)
