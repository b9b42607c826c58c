"""Running a model's network: onnxruntime on the CPU, torch on a GPU."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol, get_args

import numpy as np

from subtools.errors import UserError
from subtools.inference.devices import Precision, cpu_has
from subtools.inference.model import DESCRIPTION, INT8_ONNX, ONNX, Model

State = list[np.ndarray]
# Without these instructions, pairs of 8-bit products are summed in 16 bits, which full-range weights would overflow.
DOT_PRODUCTS = ("avx512_vnni", "avx_vnni", "asimddp")


class Engine(Protocol):
    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """A speaker network: from (time, dim) inputs of any lengths to (inputs, dim), each as if it had come alone."""

    def advance(self, feats: np.ndarray, ivectors: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        """A recognition network: the (time, dim) outputs of the next piece. An utterance starts with empty state."""


def load_engine(model: Model, gpu: int | None, precision: Precision, threads: int) -> Engine:
    if precision not in get_args(Precision):
        raise UserError(f"the precision is {precision!r}, not one of {', '.join(get_args(Precision))}")
    if gpu is None:
        if precision == "bf16":
            raise UserError("--precision bf16 needs a GPU; choose one with --gpu-id")
        return OnnxEngine(model, threads, precision == "int8" or (precision == "auto" and _has_int8(model)))
    if precision == "int8":
        raise UserError("--precision int8 is for the CPU; on a GPU, choose fp32 or bf16")

    from subtools.inference.torch_engine import TorchEngine, cuda_device

    return TorchEngine(model, cuda_device(gpu), precision == "bf16")


def _has_int8(model: Model) -> bool:
    return (model.path / INT8_ONNX).exists() and cpu_has(*DOT_PRODUCTS)


class OnnxEngine:
    """One input at a time, which needs no padding and already fills a core."""

    def __init__(self, model: Model, threads: int, int8: bool = False) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # It would plan anew for every length.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        is_ready = int8 and _has_int8(model)
        file = model.path / (INT8_ONNX if is_ready else ONNX)
        graph = file.read_bytes()
        try:
            if int8 and not is_ready:
                from subtools.inference.int8 import quantised

                graph = quantised(graph, 127 if cpu_has(*DOT_PRODUCTS) else 63)
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base.
            raise UserError(f"{file}: truncated or damaged ({error})") from None
        self._misfit = f"{file}: damaged, or not the network that {DESCRIPTION} describes"
        width = self._session.get_outputs()[0].shape[-1:]
        if width and isinstance(width[0], int) and width[0] != getattr(model.description, "outputs", width[0]):
            raise UserError(self._misfit)
        self._exact = cache(lambda: OnnxEngine(model, threads))
        inputs = self._session.get_inputs()
        self._names = [described.name for described in inputs]
        self._no_state = [np.zeros((1, 0, described.shape[2]), np.float32) for described in inputs[2:]]

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([self._embedding(frames) for frames in inputs])

    def advance(self, feats: np.ndarray, ivectors: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        inputs = [feats[None], ivectors[None], *(state or self._no_state)]
        outputs, *state = self._run(inputs)
        return outputs[0], state

    def _embedding(self, frames: np.ndarray) -> np.ndarray:
        """A graph with 8-bit convolutions also says whether the input went beyond their ranges."""
        embedding, *is_clipped = self._run([frames[None]])
        return self._exact()([frames]) if any(is_clipped) else embedding

    def _run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        try:
            return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
        except Exception as error:
            raise UserError(f"{self._misfit} ({' '.join(str(error).split())})") from None
