"""The options that choose devices, for every command that runs a network."""

from typing import Annotated

from typer import Option

from subtools.inference.devices import Precision

GpuId = Annotated[str, Option(help="The GPUs to use, as in 0,1,2. They count within CUDA_VISIBLE_DEVICES.")]
Nproc = Annotated[
    int | None, Option(min=1, help="Use this many GPUs, those with most free memory, or else this many CPU processes.")
]
PrecisionFlag = Annotated[
    Precision, Option(help="int8 is for CPUs, bf16 for GPUs; auto is int8 where it costs no accuracy, else fp32.")
]
