import os
import resource
from pathlib import Path

import pytest
import soundfile
from helpers import RATE, ROOT, arrays, assert_same_arrays, make_data, refused, script, snapshot, subtools, table, voice


@pytest.mark.parametrize("cmd", ["run.pl --mem 2G", f"'{ROOT}/utils/run.pl' --max-jobs-run 2"])
def test_any_jobs_in_any_folder_give_the_same(data, cmd):
    subtools("feats", "fbank", data)
    odd = make_data(Path("JOB é $(touch hacked) \"a' b;").absolute())
    subtools("feats", "fbank", "--nj", 50 if cmd.startswith("run") else 2, "--cmd", cmd, odd)
    assert_same_arrays(arrays(odd / "feats.scp"), arrays(data / "feats.scp"), 0)
    assert len(list(odd.glob("log/*.log"))) == (6 if cmd.startswith("run") else 2)
    assert not Path("hacked").exists()


def test_work_is_redone_only_when_its_inputs_change(data):
    subtools("feats", "fbank", data)
    first = arrays(data / "feats.scp")
    (data / "feats.scp").rename("first.scp")
    assert "up to date" in subtools("feats", "fbank", "--nj", 2, data)
    soundfile.write(table(data / "wav.scp")["s0-0"], voice(seed=9), RATE)
    assert "up to date" not in subtools("feats", "fbank", data)
    assert (arrays(data / "feats.scp")["s0-0"] != first["s0-0"]).any()
    assert_same_arrays(arrays("first.scp"), first, 0)  # Whoever still reads the old archives is not disturbed.


def test_a_failed_job_changes_nothing(data):
    subtools("feats", "fbank", data)
    before = snapshot(data)
    Path(table(data / "wav.scp")["s2-1"]).unlink()
    message = refused("feats", "fbank", "--nj", 2, data)
    assert "wav.scp: s2-1:" in message and "No such file" in message and "make_fbank_data.2.log" in message
    assert snapshot(data) == before
    assert not list(data.glob("data/.*.partial"))


def test_a_dispatcher_that_runs_nothing_is_noticed(data):
    assert "returned nothing for s0-0" in refused("feats", "fbank", "--cmd", "true", data)
    assert "not on PATH" in refused("feats", "fbank", "--cmd", "nowhere.pl --mem 1G", data)


def test_no_room_to_write(data):
    subtools("feats", "fbank", data)
    before = snapshot(data)
    result = script(
        *("subtools", "feats", "fbank", "--num-mel-bins=80", data),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert os.strerror(27) in result.stderr and "Traceback" not in result.stderr
    assert snapshot(data) == before
