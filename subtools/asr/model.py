"""A recognition model's directory."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

from subtools.asr.frontend import FrontEnd, FrontEndConfig
from subtools.inference.model import ONNX, WEIGHTS, Description, Model
from subtools.nn.config import TdnnfConfig


class AsrDescription(Description):
    frontend: FrontEndConfig
    network: TdnnfConfig
    outputs: int


class AsrModel(Model[AsrDescription]):
    task, schema = "asr", AsrDescription

    @classmethod
    def write(cls, path: Path, network: Any, frontend: FrontEnd, outputs: int) -> Self:
        """`network` is the torch module."""
        from subtools.nn.export import export_stream, save_weights

        save_weights({"network": network}, path / WEIGHTS)
        export_stream(network, path / ONNX)
        frontend.write(path)
        return cls._complete(path, frontend.id, frontend=frontend.config, network=network.config, outputs=outputs)

    @cached_property
    def frontend(self) -> FrontEnd:
        return FrontEnd.read(self.path, self.description.frontend)

    def facts(self) -> dict[str, Any]:
        facts, frontend = super().facts(), self.frontend
        network = self.description.network
        facts["network"] |= {"context": list(network.context), "subsampling": network.subsampling}
        facts["frontend"]["global_stats"] = None if frontend.stats is None else frontend.stats.tolist()
        if frontend.extractor:
            extractor = {"extractor": frontend.extractor.id, "dim": frontend.extractor.dim}
            facts["frontend"]["ivectors"] = extractor | facts["frontend"]["ivectors"]["extract"]
        return facts

    def extras(self) -> dict[str, Any]:
        from subtools.asr.search import describe_graph

        return {"graph": describe_graph(self.path / "graph")}

    def untrained_network(self) -> Any:
        from subtools.nn.tdnnf import Tdnnf

        described = self.description
        return Tdnnf(described.frontend.features.dim, self.frontend.ivector_dim, described.outputs, described.network)
