"""`subtools train`."""

import importlib.util
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools.cli.common import Config, Data, Overrides, Threads, command_group
from subtools.cli.devices import GpuId, Nproc
from subtools.cli.tasks import prepare_training, read_config
from subtools.errors import UserError
from subtools.inference.devices import for_training
from subtools.jobs.dispatch import LOCAL, Jobs
from subtools.jobs.local import available_cores
from subtools.training.experiment import Experiment
from subtools.training.plan import NO_HOROVOD, Launched, Plan, Solution, check_ranks
from subtools.training.rank_table import RankTable
from subtools.training.submit import submit

app = command_group()
logger = logging.getLogger(__name__)


@app.command(no_args_is_help=True)
def train(
    config: Config,
    data: Data,
    exp: Annotated[Path, Argument(help="The experiment folder.")],
    overrides: Overrides = None,
    gpu_id: GpuId = "",
    nproc: Nproc = None,
    nnodes: Annotated[int, Option(min=1, help="Machines, each a job of --cmd with these devices.")] = 1,
    solution: Annotated[Solution | None, Option("--multi-gpu-solution", help="By default ddp.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="Where the ranks meet; 0 is any free port.")] = 0,
    threads: Threads = None,
    rank_table: Annotated[Path | None, Option(help="Take ranks and Ascend devices from this HCCL rank table.")] = None,
    cmd: Annotated[str, Option(help="The dispatcher to submit the training to.")] = LOCAL,
    prepare_cmd: Annotated[str, Option(help="The one for making examples; by default --cmd without GPUs.")] = "",
    start_timeout: Annotated[int, Option(min=1, help="Seconds that a machine waits for the others to start.")] = 600,
    hang_timeout: Annotated[int, Option(min=1, help="Seconds without progress after which all ranks stop.")] = 600,
    restart: Annotated[bool, Option("--restart", help="Set the run in EXP aside and start afresh.")] = False,
) -> None:
    """Train a model into EXP/model. Run again, it resumes, or does nothing if training has finished.

    Without options it takes the GPU with most free memory, or else the CPU.
    """
    settings, experiment, launched = read_config(config, overrides), Experiment(exp), Launched.detect()
    jobs, table = Jobs(nnodes, cmd), RankTable.read(rank_table) if rank_table else None
    submits = nnodes > 1 or not jobs.forks
    if launched and (submits or table or nproc or solution not in (None, launched.solution)):
        raise UserError(
            "under torchrun or horovodrun, leave out --nproc, --nnodes, --cmd, --rank-table and the solution"
        )
    if table and (gpu_id or nproc or nnodes > 1 or solution == "horovod" or (table.is_spread and submits)):
        raise UserError("--rank-table names the machines and devices for DDP, so leave out the other options for that")
    if solution == "horovod" and nnodes > 1:
        raise UserError("--nnodes works with DDP; for Horovod on several machines, run this command under horovodrun")
    if solution == "horovod" and not importlib.util.find_spec("horovod"):
        raise UserError(NO_HOROVOD)
    if table:
        jobs, nproc = jobs.with_option("--gpu", 0), len(table.here())
    jobs, devices = for_training(jobs, gpu_id, nproc, threads)
    plan = Plan(
        devices=devices, machines=nnodes, table=table, solution=launched.solution if launched else solution or "ddp",
        port=port, start_timeout=start_timeout, hang_timeout=hang_timeout,
    )  # fmt: skip
    on_cpu = not (jobs.may_be_remote or table or devices.check(1))
    check_ranks(settings.training, launched.size if launched else plan.ranks, on_cpu)

    # Where the user starts the command several times, the one with rank 0 looks after the folder.
    leads = launched.rank == 0 if launched else not table or 0 in table.here()
    with experiment.held() if leads else nullcontext():
        prepared = prepare_training(settings, data, Jobs(available_cores(), prepare_cmd or cmd).with_option("--gpu", 0))
        if experiment.is_done(settings, prepared.data) and not restart:
            logger.info(f"{exp}: training has finished already")
            return
        attempt = experiment.claim(settings, prepared.data, restart) if leads else None
        if submits and attempt:
            logger.info(f"submitting the training to {jobs.cmd}")
            submit(jobs, plan, experiment, attempt, str(data))
            return

        from subtools.training import launch
        from subtools.training.run import Run

        run = Run(prepared.make_task, settings, experiment, plan, attempt)
        if launched:
            launch.as_only_rank_here(run, launched.place(devices))
        else:
            launch.on_this_machine(run)
