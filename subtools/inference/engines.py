"""Running a model's network: onnxruntime on the CPU, torch on a GPU."""

from collections.abc import Callable, Sequence

import numpy as np

from subtools.errors import UserError
from subtools.inference.devices import Precision
from subtools.inference.model import GRAPH, Model

# From (time, dim) inputs of any lengths to their (inputs, dim) outputs, each the same as if it had come alone.
Engine = Callable[[Sequence[np.ndarray]], np.ndarray]


def load_engine(model: Model, gpu: int | None, precision: Precision, threads: int) -> Engine:
    if gpu is None:
        if precision == "bf16":
            raise UserError("--precision bf16 needs a GPU; choose one with --gpu-id")
        return OnnxEngine(model, threads)

    from subtools.inference.torch_engine import TorchEngine, cuda_device

    return TorchEngine(model, cuda_device(gpu), precision == "bf16")


class OnnxEngine:
    """One input at a time, which needs no padding and already fills a core."""

    def __init__(self, model: Model, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # It would plan anew for every length.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        file = model.path / GRAPH
        graph = file.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base.
            raise UserError(f"{file}: truncated or damaged ({error})") from None

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([self._session.run(None, {"frames": frames[None]})[0] for frames in inputs])
