"""A recognition model's directory."""

from functools import cached_property
from typing import Any

from subtools.asr.frontend import FrontEnd, FrontEndConfig
from subtools.inference.model import Description, Model
from subtools.nn.config import TdnnfConfig


class AsrDescription(Description):
    frontend: FrontEndConfig
    network: TdnnfConfig
    outputs: int


class AsrModel(Model[AsrDescription]):
    task, schema = "asr", AsrDescription

    @cached_property
    def frontend(self) -> FrontEnd:
        return FrontEnd.read(self.path, self.description.frontend)

    def untrained_network(self) -> Any:
        from subtools.nn.tdnnf import Tdnnf

        described = self.description
        return Tdnnf(described.frontend.features.dim, self.frontend.ivector_dim, described.outputs, described.network)
