import re
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, refused, script, subtools, wait_until
from hypothesis import given
from hypothesis import strategies as st

from subtools.jobs.request import Request, literal


def test_kaldis_command_line_and_log():
    command = ["echo", "two  words JOB", "|", "tr", "a-z", "A-Z", ">", "out.JOB", ";", "echo", "said", ">&2"]
    script(
        "utils/run.pl", "-q", "all.q", "-V", "JOB=2:3", "-pe", "smp", "2", "--mem", "2G", "log/a b.JOB.log", *command
    )
    assert [Path(f"out.{job}").read_text() for job in (2, 3)] == ["TWO  WORDS 2\n", "TWO  WORDS 3\n"]
    lines = Path("log/a b.3.log").read_text().splitlines()
    assert lines[0].startswith('# echo "two  words 3" | tr')
    assert lines[-3] == "said"
    assert re.fullmatch(r"# Ended \(code 0\) at .*, elapsed time \d+ seconds", lines[-1])


def test_failures_are_reported_and_can_be_picked_up():
    command = ["JOB=1:3", "log.JOB", "echo", "JOB", ">>", "ran", ";", "[", "JOB", "=", "1", "-o", "-e", "mended", "]"]
    assert "2 / 3 failed, log is in log.*" in refused("run", *command)
    Path("mended").touch()
    refused("run", "--pick", "incomplete", *command)
    subtools("run", "--pick", "failed", *command)
    assert sorted(Path("ran").read_text().split()) == ["1", "2", "2", "3", "3"]
    assert "code 137" in refused("run", "log", "kill", "-9", "$$")


def test_max_jobs_run():
    subtools(
        "run",
        "--max-jobs-run",
        1,
        "JOB=1:3",
        "log.JOB",
        "echo",
        "in",
        ">>",
        "order;",
        "sleep",
        "0.05;",
        "echo",
        "out",
        ">>",
        "order",
    )
    assert Path("order").read_text().split() == ["in", "out"] * 3


@pytest.mark.parametrize(
    "line", ["log", "JOB=0:2 log.JOB true", "JOB=3:2 log.JOB true", "JOB=1:2 log true", "-tc x log true"]
)
def test_bad_command_lines(line):
    assert "error" in refused("run", *line.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_jobs_end_with_the_dispatcher(how):
    line = ["--max-jobs-run", "2", "JOB=1:2", "log.JOB", "sleep", "300", "&", "echo", "$!", ">", "pid.JOB", ";", "wait"]
    dispatcher = subprocess.Popen(
        [ROOT / "utils/run.pl", *line], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: all(Path(f"pid.{job}").exists() and Path(f"pid.{job}").read_text() for job in (1, 2)))
    dispatcher.send_signal(how)
    assert dispatcher.wait() != 0
    pids = ",".join(Path(f"pid.{job}").read_text().strip() for job in (1, 2))
    wait_until(lambda: "S" not in subprocess.getoutput(f"ps -o stat= -p {pids}"))


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text("JOB$ '\"\\;*~a\n"))
def test_literal_words_reach_the_command_unchanged(text):
    request = Request.parse(["JOB=1:1", "log", "printf", "%s", literal(text)])
    assert subprocess.check_output(["bash", "-c", request.command(1)]).decode() == text


def test_a_recipe_submits_one_command():
    words, cmd = ["it's", "$HOME", "JOB", "a | b"], f"'{ROOT}/utils/run.pl' --mem 1G"
    assert subtools("submit", cmd, "my logs/x.log", "printf", r"%s\n", *words).splitlines() == words
    assert "status 1; see x.log" in refused("submit", cmd, "x.log", "false")
