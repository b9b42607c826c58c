"""Several ranks on one machine: DDP and Horovod, under our launcher and under theirs."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path

import pytest
import torch
from helpers import ROOT, script, wait_until
from torch.testing import assert_close
from training import toy
from training.launching import Started, program

from subtools.training.experiment import Experiment

PROGRAMS = Path(sys.executable).parent


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The experiment folder of one process."""
    with chdir(tmp_path_factory.mktemp("alone")):
        train("exp")
        return Path("exp").absolute()


def start(line, **environment):
    return Started(line.split(), toy.main, **environment)


def train(line, status=0, **environment):
    return start(line, **environment).finish(status)


def weights(exp):
    return torch.load(Path(exp, "model/weights.pt"))


def losses(exp):
    rows = map(json.loads, Path(exp, "metrics.jsonl").read_text().splitlines())
    return {(row["step"], row["split"]): row["loss"] for row in rows}


def assert_same_run(exp, other):
    assert_close(weights(exp), weights(other))
    assert losses(exp) == pytest.approx(losses(other), rel=1e-5)


def test_ranks_give_the_weights_of_one_process_and_listen_on_loopback(solution, alone):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"exp --nproc 3 --multi-gpu-solution {solution} --port {port} --set training.accumulation=2"
    process = start(line, FAULT="1 9 pause()")
    wait_until(Path("paused").exists)
    pids = subprocess.getoutput(f"pgrep -s {process.pid}").split()
    sockets = [
        row for row in subprocess.getoutput("ss -Hltnp").splitlines() if any(f"pid={pid}," in row for pid in pids)
    ]
    Path("paused").unlink()
    said = process.finish(0)
    assert {row.split()[3].rpartition(":")[0] for row in sockets} <= {"127.0.0.1", "[::1]"}
    assert any(f":{port} " in row for row in sockets)
    assert_same_run("exp", alone)
    for rank in range(3):
        log = Path(f"exp/log/rank{rank}.log").read_text()
        assert f"rank {rank} of 3 through {solution}" in log and "torch 2" in log and "step 30/30 valid" in log
    assert said.count("step 30/30 valid") == 1 and not re.search("[Ww]arning", said)


def test_resuming_is_exact_after_any_ending(solution):
    """With three ranks the order of additions matters, and batch norm and dropout have state of their own."""
    line = f"--nproc 3 --multi-gpu-solution {solution}"
    train(f"unbroken {line}", NOISY="1")
    train(f"exp {line}", -9, NOISY="1", FAULT="1 10 os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)")
    said = train(f"exp {line}", 128 + signal.SIGUSR1, NOISY="1", FAULT="2 17 os.kill(os.getpid(), signal.SIGUSR1)")
    assert "resuming after step 7" in said and "stopped by SIGUSR1, with a checkpoint at step 18" in said
    assert "resuming after step 18" in train(f"exp {line}", NOISY="1")
    assert_close(weights("exp"), weights("unbroken"), rtol=0, atol=0)
    assert losses("exp") == losses("unbroken")
    assert Path("exp/log/rank2.log").read_text().count("rank 2 of 3") == 3


def test_killing_at_any_moment():
    """Each try is killed soon after something new has appeared in the folder, so the kills spread over a whole run."""
    train("unbroken --nproc 2", NOISY="1")
    moments = [".lock", "run.json", "log/rank1.log", "metrics.jsonl"]
    moments += [f"checkpoints/*step_{step:09d}*" for step in (7, 14, 21, 28, 30)]
    pauses = random.Random(0)
    for moment in moments:
        started = start("exp --nproc 2", NOISY="1")
        wait_until(lambda moment=moment: any(Path("exp").glob(moment)) or Path("exp/model").exists())
        time.sleep(pauses.uniform(0, 0.01))
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.process.join()
        started.finish(-signal.SIGKILL if started.process.exitcode else 0)
    train("exp --nproc 2", NOISY="1")
    assert_close(weights("exp"), weights("unbroken"), rtol=0, atol=0)
    assert losses("exp") == losses("unbroken")


def test_signals_save_first_and_the_number_of_ranks_may_change(alone):
    for line, step, send, number in [
        ("--nproc 2", 3, os.kill, signal.SIGTERM),
        ("--nproc 1", 11, os.killpg, signal.SIGINT),
        ("--nproc 2", 19, os.killpg, signal.SIGINT),
    ]:
        process = start(f"exp {line}", FAULT=f"0 {step} pause()")
        wait_until(Path("paused").exists)
        send(process.pid, number)
        Path("paused").unlink()
        saved = int(re.search(rf"by {number.name}, with a checkpoint at step (\d+)", process.finish(128 + number))[1])
        assert step < saved < 30 and Path(f"exp/checkpoints/step_{saved:09d}.pt").exists()
    train("exp --nproc 3")
    assert_same_run("exp", alone)


@pytest.mark.parametrize(
    ("solution", "fault", "cause"),
    [
        ("ddp", "1 / 0", "rank 1: ZeroDivisionError: division by zero; see log/rank1.log"),
        ("ddp", "os.kill(os.getpid(), signal.SIGKILL)", "rank 1 was killed by SIGKILL"),
        ("ddp", "time.sleep(600)", "rank 1 made no progress for 6 s"),
        ("horovod", "os.kill(os.getpid(), signal.SIGSTOP)", "rank 1 made no progress for 6 s"),
        ("horovod", "os.kill(os.getpid(), signal.SIGSEGV)", "rank 1 was killed by SIGSEGV"),
    ],
    indirect=["solution"],
)
def test_the_first_cause_is_shown_and_all_stop(solution, fault, cause):
    said = train(f"exp --nproc 2 --multi-gpu-solution {solution} --hang-timeout 6", 1, FAULT=f"1 5 {fault}")
    assert said.splitlines()[-1].startswith(f"subtools: error: {cause}") and "Traceback" not in said
    if not re.search("KILL|STOP", fault):
        assert "in forward" in Path("exp/log/rank1.log").read_text()


def test_all_ranks_skip_a_batch_that_is_not_finite_on_one():
    said = train("exp --nproc 2", FAULT="1 5 x *= torch.nan")
    assert re.search("step 6 is skipped.*utt5-0.*utt5-1", said)
    assert all(value.isfinite().all() for value in weights("exp").values())


def test_under_the_users_own_launcher(solution, alone):
    launcher = {
        "ddp": [PROGRAMS / "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"],
        "horovod": [PROGRAMS / "horovodrun", "--disable-cache", "-np", "2", "-H", "127.0.0.1:2", sys.executable],
    }[solution]
    Started([*launcher, toy.__file__, "exp"], program).finish()
    assert_same_run("exp", alone)
    assert f"rank 1 of 2 through {solution}" in Path("exp/log/rank1.log").read_text()


def test_a_rank_table_on_the_cpu(alone):
    devices = [{"device_id": "4", "device_ip": "192.0.2.4", "rank_id": "1"}, {"device_id": "5", "rank_id": "0"}]
    servers = [{"server_id": "node_0", "device": devices, "host_nic_ip": "reserve"}]
    Path("hccl_2p.json").write_text(json.dumps({"version": "1.0", "server_count": "1", "server_list": servers}))
    assert "run on the CPU" in train("exp --rank-table hccl_2p.json")
    assert_same_run("exp", alone)
    assert "rank 1 of 2" in Path("exp/log/rank1.log").read_text()


def test_a_late_job_of_an_earlier_attempt_leaves_at_once():
    with Experiment(Path("exp")).written_by_job():
        assert (
            "a later run has taken" in script("subtools", "rank", "exp", "old", "data", 1, status=1, timeout=60).stderr
        )


@pytest.mark.parametrize(("name", "status"), [("KILL", -9), ("XCPU", 152), ("USR1", 138), ("TERM", 143)])
def test_a_recipes_signal_reaches_its_command(name, status):
    for file in ("cmd.sh", "path.sh", "utils"):
        Path(file).symlink_to(ROOT / "egs/demo" / file)
    Path("job.sh").write_text("trap 'touch ended; exit' TERM; touch began; sleep 300 & wait")
    settings = "stage=0 endstage=0 nj=1 config= corpus= exp=exp"
    Path("run.sh").write_text(f". utils/recipe.sh; {settings}; begin 0; subtools run log bash job.sh")
    with subprocess.Popen(["bash", "run.sh"]) as recipe:
        wait_until(lambda: Path("began").exists() or recipe.poll())
        recipe.send_signal(signal.Signals[f"SIG{name}"])
    assert recipe.returncode == status
    wait_until(Path("ended").exists, 30)
