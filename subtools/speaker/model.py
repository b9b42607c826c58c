"""A speaker model's directory."""

from pathlib import Path
from typing import Any, Self

from subtools.inference.model import ONNX, WEIGHTS, Description, Model
from subtools.nn.config import SpeakerNetworkConfig
from subtools.speaker.frontend import FrontEnd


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

    @classmethod
    def write(
        cls, path: Path, modules: dict[str, Any], frontend: FrontEnd, network: SpeakerNetworkConfig, **fields: object
    ) -> Self:
        """`modules` are torch's: the `network`, and perhaps a `head`. The back end is left to the caller."""
        from subtools.nn.export import save_weights
        from subtools.nn.networks import export_network

        save_weights(modules, path / WEIGHTS)
        export_network(modules["network"], frontend.features.dim, network, path / ONNX)
        return cls._complete(path, frontend.model_dump(), frontend=frontend, network=network, **fields)

    def facts(self) -> dict[str, Any]:
        facts = super().facts()
        del facts["speakers"], facts["earlier_speakers"]  # Who it was trained on stays private.
        facts["network"]["context"] = self.description.network.context
        return facts

    def untrained_network(self) -> Any:
        from subtools.nn.networks import speaker_network

        return speaker_network(self.description.frontend.features.dim, self.description.network)

    def extras(self) -> dict[str, Any]:
        from subtools.speaker.backend import Backend

        return {"backend": str(Backend.load(self))}
