"""Training on two machines, which are network namespaces that share a folder."""

import json
import re
from pathlib import Path

from helpers import ROOT, make_data, wait_until
from tiny import SPEAKER
from training import toy
from training.launching import Started

TRAIN = "train --omp-num-threads=1 --set=training.epochs=30 tiny.yaml data"


def test_machines_find_each_other_stop_together_and_resume(network):
    make_data(Path("data").absolute(), speakers=4, takes=4)
    Path("tiny.yaml").write_text(SPEAKER)
    dispatcher = f'exec "{ROOT}/utils/run.pl" --max-jobs-run 2 "${{@:3:2}}" ip netns exec machineJOB "${{@:5}}"'
    Path("machines.sh").write_text(f"#!/bin/bash\n{dispatcher}")  # Its arguments begin with --gpu 0.
    Path("machines.sh").chmod(0o755)
    Started([*TRAIN.split(), "unbroken", "--nproc=2"]).finish()

    line = f"subtools {TRAIN} exp --nnodes 2 --cmd './machines.sh --gpu 0'"
    submitter = network.start(line)
    wait_until(lambda: any(Path("exp").glob("checkpoints/step_*.pt")) or submitter.poll())
    pid = re.search(r"pid (\d+)", Path("exp/log/rank1.log").read_text())[1]
    sockets = network.run(f"kill -STOP {pid}; ip netns exec machine1 ss -Htan; kill -KILL {pid}")
    said = submitter.communicate()[0]
    assert submitter.returncode == 1 and "rank 1 was killed by SIGKILL" in said.splitlines()[-1], said
    assert set(re.findall(r"^LISTEN +\d+ +\d+ +(\S+):", sockets, re.M)) == {"10.7.0.1"} and "10.7.0.2" in sockets
    network.run("pgrep --full 'subtools [r]ank'", status=1)

    assert "resuming after step" in network.run(line)
    assert Path("exp/model/weights.safetensors").read_bytes() == Path("unbroken/model/weights.safetensors").read_bytes()


def test_each_server_of_a_rank_table_starts_its_own_ranks(network):
    servers = [
        {"server_id": f"10.7.0.{machine}", "device": [{"device_id": n, "rank_id": r} for n, r in enumerate(ranks)]}
        for machine, ranks in [(1, [2]), (2, [0, 1])]
    ]
    Path("hccl.json").write_text(json.dumps({"server_list": servers}))
    line = f"python '{toy.__file__}' exp --rank-table hccl.json"
    assert "none of the servers' addresses" in network.run(line, status=1)
    other = network.start(f"ip netns exec machine1 {line}")
    assert "the model is in" in network.run(f"ip netns exec machine2 {line}")
    assert other.wait() == 0, other.stdout.read()
    assert re.search("rank 2 of 3.*GLOO_SOCKET_IFNAME=cable1", Path("exp/log/rank2.log").read_text())
