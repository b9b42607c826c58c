"""The ranks of a run as the trainer sees them: one process alone, DDP, or Horovod.

Each adds gradients up in the same order at every step, or a resumed run would drift from an unbroken one.
"""

import gc
import io
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch
import torch.distributed.nn  # Imported once there is a group, it would keep that group in default arguments.
from torch import Tensor, distributed, nn

from subtools.errors import UserError
from subtools.training.plan import NO_HOROVOD, Place, Plan

BACKENDS = {"cpu": "gloo", "cuda": "nccl", "npu": "hccl"}
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class Group:
    rank, size = 0, 1

    @contextmanager
    def parallel(self, model: nn.Module, sync_batch_norm: bool) -> Iterator[nn.Module]:
        """What to call in the model's place while training."""
        yield model

    def accumulating(self) -> AbstractContextManager[Any]:
        """For each forward and backward pass of a step but the last."""
        return nullcontext()

    def average_gradients(self) -> None:
        """Call this after the last."""

    def sum(self, values: Tensor) -> Tensor:
        """Over the ranks, in place, of a tensor on the CPU."""
        return values

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, which may hold tensors. Unlike the libraries' own, this unpickles no code."""
        if self.size == 1:
            return [value]
        torch.save(value, content := io.BytesIO())
        lengths = self.sum(torch.tensor([content.tell() * (rank == self.rank) for rank in range(self.size)])).tolist()
        words = torch.zeros(sum(lengths) // 4 + 1, dtype=torch.int32)  # Horovod cannot add bytes.
        parts = words.view(torch.uint8)[: sum(lengths)].split(lengths)
        parts[self.rank].copy_(torch.frombuffer(content.getbuffer(), dtype=torch.uint8))
        self.sum(words)
        return [torch.load(io.BytesIO(part.numpy().data), "cpu", weights_only=True) for part in parts]

    def share(self, value: Any) -> Any:
        """Rank 0's value. It also makes the ranks wait for each other."""
        return self.gather(value if self.rank == 0 else None)[0]

    def leave(self) -> None:
        pass


class _WithUnusedParameter(nn.Module):
    """If DDP finds none, it prints advice that does not apply here, and that no warnings filter reaches."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.unused = model, nn.Parameter(next(model.parameters()).new_zeros(1))

    def forward(self, *arguments: Any, **tensors: Tensor) -> Any:
        return self.model(*arguments, **tensors)


class DdpGroup(Group):
    def __init__(self, place: Place, plan: Plan) -> None:
        self.rank, self.size = place.rank, place.size
        backend, patience = BACKENDS[torch.device(place.device).type], timedelta(seconds=_patience(plan))
        store = place.master and distributed.TCPStore(
            *place.master, self.size, self.rank == 0, timedelta(seconds=plan.start_timeout),
            master_listen_fd=place.listener if self.rank == 0 else None,
        )  # fmt: skip
        distributed.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=patience)
        self._on_cpu: Any = None if backend == "gloo" else distributed.new_group(backend="gloo", timeout=patience)

    @contextmanager
    def parallel(self, model: nn.Module, sync_batch_norm: bool) -> Iterator[nn.Module]:
        if sync_batch_norm:
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        # Looking for unused parameters also keeps DDP from reordering its buckets after the first step.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        if distributed.get_backend() == "gloo":  # For an unused parameter DDP would wait for a GPU, at every step.
            model = _WithUnusedParameter(model)
        self._ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=True)
        yield self._ddp

    def accumulating(self) -> AbstractContextManager[Any]:
        return self._ddp.no_sync()

    def sum(self, values: Tensor) -> Tensor:
        distributed.all_reduce(values, group=self._on_cpu)
        return values

    def leave(self) -> None:
        """Gloo's threads end only with the last reference to their group. One that outlives Python aborts it."""
        del self._ddp, self._on_cpu
        gc.collect()
        distributed.destroy_process_group()


class HorovodGroup(Group):
    """Gradients travel as one tensor, since Horovod's optimizer fuses whichever happen to be ready together."""

    def __init__(self, place: Place, plan: Plan) -> None:
        if place.device == "cpu":  # Its thread talks to the others every millisecond, on the network's cores.
            os.environ.setdefault("HOROVOD_CYCLE_TIME", "3")
        os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(_patience(plan)))
        self._horovod = import_horovod()
        self._horovod.init()
        self.rank, self.size = self._horovod.rank(), self._horovod.size()

    @contextmanager
    def parallel(self, model: nn.Module, sync_batch_norm: bool) -> Iterator[nn.Module]:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # Horovod's layer has the same state as torch's, but refuses the CPU, on which the model is exported.
        norms = {layer: type(layer) for layer in model.modules() if sync_batch_norm and type(layer) in BATCH_NORMS}
        for layer in norms:
            layer.__class__ = self._horovod.SyncBatchNorm
        yield model
        for layer, kind in norms.items():
            layer.__class__ = kind

    def average_gradients(self) -> None:
        pieces = [(torch.zeros_like(one) if one.grad is None else one.grad).flatten() for one in self._parameters]
        pieces.append(pieces[0].new_tensor([one.grad is not None for one in self._parameters]))
        *means, used = self.sum(torch.cat(pieces)).div_(self.size).split([len(piece) for piece in pieces])
        for parameter, mean, is_used in zip(self._parameters, means, used.tolist()):
            parameter.grad = mean.view_as(parameter) if is_used else None

    def sum(self, values: Tensor) -> Tensor:
        handle = self._horovod.allreduce_async_(values, name=f"{values.dtype}{values.shape}", op=self._horovod.Sum)
        while not self._horovod.poll(handle):  # Its own wait spins, and holds the lock that the watchdog needs.
            time.sleep(0.0001)
        return self._horovod.synchronize(handle)

    def leave(self) -> None:
        self._horovod.shutdown()


def join(place: Place, plan: Plan) -> Group:
    if place.size == 1:
        return Group()
    return HorovodGroup(place, plan) if plan.solution == "horovod" else DdpGroup(place, plan)


def import_horovod() -> ModuleType:
    try:
        import horovod.torch
        import horovod.torch.mpi_ops  # The package itself imports even if it was built for another torch.
    except ImportError:
        raise UserError(NO_HOROVOD) from None
    return horovod.torch


def _patience(plan: Plan) -> int:
    """For the libraries' own timeouts. The watchdog must come first, since it can tell which rank hangs."""
    return max(plan.start_timeout, 2 * plan.hang_timeout + 10)
