"""A speaker model's directory."""

from typing import Any

from subtools.features.frontend import FrontEnd
from subtools.inference.model import Description, Model
from subtools.nn.config import SpeakerNetworkConfig


class SpeakerDescription(Description):
    frontend: FrontEnd
    network: SpeakerNetworkConfig
    speakers: tuple[str, ...]  # In the order of the head's rows.
    earlier_speakers: tuple[str, ...] = ()  # Those of the models that it was started from.
    longest_piece: int = 10_000  # Frames, as in Kaldi. Longer utterances are averaged over equal pieces.

    @property
    def heard(self) -> set[str]:
        return {*self.speakers, *self.earlier_speakers}


class SpeakerModel(Model[SpeakerDescription]):
    task, schema = "speaker", SpeakerDescription

    def facts(self) -> dict[str, Any]:
        facts = super().facts()
        del facts["earlier_speakers"]
        facts["network"]["context"] = self.description.network.context
        return facts

    def untrained_network(self) -> Any:
        from subtools.nn.networks import speaker_network

        return speaker_network(self.description.frontend.features.dim, self.description.network)

    def extras(self) -> dict[str, Any]:
        from subtools.speaker.backend import Backend

        return {"backend": str(Backend.load(self))}
