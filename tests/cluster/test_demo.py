"""The demo's run.sh with nothing changed but --cmd, on a real Grid Engine and a real Slurm."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, make_data, subtools, wait_until

RUN = "bash run.sh --config conf/xvector.yaml --nj 2 --set training.batch_size=8"


@pytest.fixture
def demo():
    """In this folder, with far fewer voices than stage 0 would make."""
    shutil.copytree(ROOT / "egs/demo/conf", "conf")
    for name in ("run.sh", "cmd.sh", "path.sh", "steps", "utils"):
        Path(name).symlink_to(ROOT / "egs/demo" / name)
    make_data(Path("data/train").absolute(), speakers=6, takes=4, seconds=2)
    for name in ("dev", "test"):
        utt2spk = make_data(Path("data", name).absolute(), speakers=4, takes=4, seconds=2) / "utt2spk"
        utt2spk.write_text(utt2spk.read_text().replace(" s", f" {name}"))  # Speakers that training has not met.
        subtools("data", "trials", f"data/{name}", f"data/{name}/trials")


def test_every_stage_is_submitted(cluster, demo):
    run = f"{RUN} --cmd {cluster.dispatcher} --set training.epochs=4 --nnodes 2"
    cluster.run(f"{run} --stage 1 --endstage 2")

    # Only one of the machines can start, and it does not wait for ever.
    said = cluster.run(f"{run} --stage 3 --cmd '{cluster.dispatcher} --max-jobs-run 1' --start-timeout 2", status=1)
    assert "machine 2 did not start within 2 s" in said.splitlines()[-2]
    wait_until(lambda: not cluster.queue(), 30)

    # Ending the script cancels the jobs, which save a checkpoint first.
    endless = "--stage 3 --exp endless --set training.epochs=9999 --set monitor.checkpoint_every=99999"
    script = cluster.start(f"echo $$ >pid; exec {run} {endless}")
    wait_until(lambda: Path("endless/metrics.jsonl").exists() or script.poll())
    cluster.run("kill $(<pid)")
    said = script.communicate()[0]
    assert script.returncode == 143, said
    wait_until(lambda: not cluster.queue(), 30)
    assert list(Path("endless/checkpoints").glob("step_*.pt")), said

    said = cluster.run(f"{run} --stage 3")
    assert "rank 0 of 2 through ddp" in said and "train: loss" in said and "sees none and uses the CPU" in said
    assert re.search(r"rank 1 of 2.*JOB_ID=\d", Path("exp/xvector/log/rank1.log").read_text())
    assert json.loads(Path("exp/xvector/results.json").read_text())["test"]["eer"] < 50
    submitted = {log.name for log in Path().glob("*/**/log/*.log") if "\n# Finished at" in log.read_text()}
    assert {"make_fbank_train.2.log", "train.2.log", "embed.2.log", "backend.log", "score.log"} <= submitted
