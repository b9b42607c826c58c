"""From flags to devices and to requests for a scheduler. A script stands in for nvidia-smi."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
from helpers import refused

from subtools.errors import UserError
from subtools.inference import gpus
from subtools.inference.devices import Devices, for_inference, for_training
from subtools.jobs.dispatch import Jobs
from subtools.jobs.grid_engine import GridEngine
from subtools.jobs.request import Request
from subtools.training import rank_table
from subtools.training.plan import Launched
from subtools.training.rank_table import RankTable


@pytest.fixture
def machine(monkeypatch):
    """Four GPUs, with 100, 400, 200 and 300 MiB free."""
    rows = [f"{index}, GPU-{index}-{os.getpid()}, {free}" for index, free in enumerate([100, 400, 200, 300])]
    Path("nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo {row}\n" for row in rows))
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield
    while gpus._claims:
        gpus._claims.pop().close()


def ranks(gpu_id="", nproc=None):
    devices = for_training(Jobs(), gpu_id, nproc, None)[1]
    return devices.pick(devices.count)


@pytest.mark.parametrize("gpu_id", ["3,0,2", "3-0-2", "3 0  2", " 3, 0 ,2 "])
def test_gpu_ids_in_each_spelling(machine, gpu_id):
    assert ranks(gpu_id) == [3, 0, 2]
    jobs, devices = for_inference(Jobs(9), gpu_id, None, None)
    assert [devices.gpu_for(job) for job in range(1, jobs.nj + 1)] == [3, 0, 2]


def test_the_freest_are_taken_and_then_left_to_their_taker(machine):
    assert ranks(nproc=2) == [1, 3]
    assert ranks() == [2]
    with socket.socket(socket.AF_UNIX) as other, pytest.raises(OSError, match="in use"):
        other.bind(f"\0subtools-GPU-1-{os.getpid()}")


@pytest.mark.parametrize("visible", ["2,3", "GPU-2,GPU-3", "2,3,-1,0"])
def test_ids_count_within_what_the_scheduler_gave(machine, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert ranks(nproc=2) == [1, 0]
    with pytest.raises(UserError, match=r"--gpu-id 2: no such GPU.*has 2 within CUDA_VISIBLE_DEVICES"):
        ranks("0,2")


def test_gpus_are_not_overlooked_for_want_of_nvidia_smi(machine, monkeypatch):
    Path("nvidia-smi").rename("nvidia0")
    monkeypatch.setenv("PATH", ".")
    monkeypatch.setattr(gpus, "DEVICE_FILES", Path())
    with pytest.raises(UserError, match="nvidia-smi is not on PATH"):
        ranks()


def test_an_nvidia_smi_that_hangs(machine, monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\nexec sleep 60")
    monkeypatch.setattr(gpus, "QUERY_SECONDS", 0.1)
    with pytest.raises(UserError, match="no answer"):
        ranks()


def test_horovodruns_ranks_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("HOROVOD_LOCAL_SIZE", "4")
    monkeypatch.setattr("subtools.inference.devices.available_cores", lambda: 64)
    assert for_training(Jobs(), "", None, None)[1].threads == 16


def test_a_users_queue_replaces_the_configs():
    request = Request.parse(["-q", "mine.q", "--gpu", "1", "-l", "a=b", "log", "true"])
    assert GridEngine(request).arguments() == ["-l", "gpu=1", "-l", "a=b", "-q", "mine.q"]


def test_without_gpus_ranks_are_on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert ranks(nproc=3) == [None] * 3
    assert for_inference(Jobs(9), "", 3, None)[0].nj == 3


@pytest.mark.parametrize(
    ("gpu_id", "nproc", "message"),
    [
        ("0,0", None, "twice"),
        ("-1", None, "such as"),
        ("a", None, "such as"),
        ("0,1", 3, "disagree"),
        ("", 5, "too few"),
    ],
)
def test_impossible_choices(machine, gpu_id, nproc, message):
    with pytest.raises(UserError, match=message):
        ranks(gpu_id, nproc)


@pytest.mark.parametrize(
    ("choose", "given", "flags", "asked"),
    [
        (for_training, "--mem 4G", ("", None, None), "--mem 4G --gpu 1"),
        (for_training, "--gpu 1", ("", 4, 3), "--gpu 4 --num-threads 12"),
        (for_training, "--gpu 2 --num-threads 8", ("", None, None), "--gpu 2 --num-threads 8"),
        (for_training, "-q g.q", ("5,7", None, None), "-q g.q --gpu 2 --num-threads 2"),
        (for_training, "--gpu 0", ("", 3, None), "--gpu 0 --num-threads 3"),
        (for_inference, "--mem 4G", ("", None, 2), "--mem 4G --num-threads 2"),
        (for_inference, "--gpu 4", ("", 4, None), "--gpu 1"),
    ],
)
def test_what_is_asked_of_a_queue(choose, given, flags, asked):
    jobs, devices = choose(Jobs(1, f"queue.pl {given}"), *flags)
    assert (jobs.cmd, devices.gpu_ids) == (f"queue.pl {asked}", ())


def test_a_launchers_local_rank_picks_the_gpu(machine):
    launched = Launched("ddp", rank=5, size=8, local_rank=1)
    assert launched.place(Devices(gpu="if any")).device == "cuda:1"
    assert launched.place(Devices(gpu="yes", gpu_ids=(2, 3))).device == "cuda:3"


def server(name, *devices, **more):
    return {"server_id": name, "device": [{"device_id": f"{d}", "rank_id": f"{r}"} for d, r in devices], **more}


def test_a_rank_table_gives_ranks_devices_and_the_master(monkeypatch):
    monkeypatch.setattr(rank_table, "is_own", "127.0.0.1".__eq__)
    servers = [server("127.0.0.1", (6, 2), (7, 1), host_nic_ip="reserve"), server("b", (0, 0), host_ip="127.0.0.2")]
    Path("hccl.json").write_text("\ufeff" + json.dumps({"server_list": servers}, indent=1), newline="\r\n")
    table = RankTable.read(Path("hccl.json"))
    assert (table.size, table.master, table.here()) == (3, "127.0.0.2", {2: 6, 1: 7})


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ("--multi-gpu-solution horovod", None, "utils/install_horovod.sh"),
        ("--multi-gpu-solution horovod --nnodes 2", None, "under horovodrun"),
        ("--nproc 2 --set training.sync_batch_norm=true", None, "needs GPUs"),
        ("--nproc 40", None, "batch_size must be at least 80"),
        ("--nproc 2", {"server_list": [server("a", (0, 0))]}, "leave out"),
        ("", {"server_list": [server("a", (0, 0), (1, 2))]}, "each rank_id from 0 to 1"),
        ("", {"server_list": [server("a", (0, 0), (0, 1))]}, "device_id twice"),
        ("", {"server_list": [server("a", (0, 0))], "status": "initializing"}, "not yet 'completed'"),
        ("", {"group_list": []}, "server_list"),
    ],
)
def test_impossible_runs_are_refused_before_any_work(monkeypatch, options, table, message):
    monkeypatch.setitem(sys.modules, "horovod", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("c.yaml").write_text("task: speaker")
    Path("hccl.json").write_text(json.dumps(table))
    assert message in refused(
        "train", *options.split(), *["--rank-table=hccl.json"] * bool(table), "c.yaml", "d", "exp"
    )
    assert not Path("exp").exists()


@pytest.mark.parametrize(("flags", "expected"), [([], "slurm.pl -p gpus"), (["--prepare-cmd=queue.pl"], "queue.pl")])
def test_examples_are_made_without_gpus_and_on_their_own_queue(flags, expected, monkeypatch):
    def refuse(config, data, jobs):
        raise UserError(f"<{jobs.cmd}>")

    monkeypatch.setattr("subtools.cli.train.prepare_training", refuse)
    Path("c.yaml").write_text("task: speaker")
    said = refused("train", "c.yaml", "data", "exp", "--cmd=slurm.pl --gpu 1 -p gpus", *flags)
    assert f"<{expected} --gpu 0>" in said
