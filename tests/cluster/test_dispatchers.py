"""queue.pl on a real Grid Engine, and slurm.pl on a real Slurm."""

import re
import shutil
import time
from pathlib import Path

import pytest
from helpers import wait_until

SUBMIT, QUERY, CANCEL = (
    {"sge": sge, "slurm": slurm} for sge, slurm in [("qsub", "sbatch"), ("qstat", "squeue"), ("qdel", "scancel")]
)


def wrap(program, before):
    """Put a script first on PATH that runs `before`, and then the real program."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", program).write_text(f'#!/bin/bash\n{before}\nexec {shutil.which(program)} "$@"\n')
    Path("bin", program).chmod(0o755)


def test_kaldis_command_line_and_log(cluster, monkeypatch):
    (folder := Path("my é, $recipe: 100%j").absolute()).mkdir()
    monkeypatch.chdir(folder)
    Path("path.sh").write_text("greeting=hello\n")
    command = r"""echo '$greeting' "two  words JOB" \| tr a-z A-Z \> out.JOB \; echo '"said JOB"' \>\&2"""
    cluster.run(f"{cluster.dispatcher} --mem 1G JOB=2:3 --num-threads 2 'log/1 a.JOB.log' {command}")
    assert [Path(f"out.{job}").read_text() for job in (2, 3)] == ["HELLO TWO  WORDS 2\n", "HELLO TWO  WORDS 3\n"]
    assert re.fullmatch(
        r"# Running on \S+\n# Started at .*\n# echo \$greeting \"two  words 3\" .*\n\"said 3\"\n"
        r"# Accounting: time=\d+ threads=2\n# Finished at .* with status 0\n",
        Path("log/1 a.3.log").read_text(),
    )
    assert not list(Path("q").iterdir())


def test_a_config_and_a_limit_on_jobs_at_once(cluster):
    command, rule = {"sge": ("qsub -cwd -S /bin/bash", "-v "), "slurm": ("sbatch", "--export=")}[cluster.kind]
    Path("my.conf").write_text(f"command {command} # Why.\ndefault my_colour=red\noption my_colour=* {rule}C=$0\n")
    job = r"JOB=1:2 log.JOB echo '$C' \>\> order \; sleep 1 \; echo out \>\> order"
    cluster.run(f"{cluster.dispatcher} --config my.conf --my-colour blue --max-jobs-run 1 {job}")
    assert Path("order").read_text().split() == ["blue", "out"] * 2


def test_a_job_gets_as_many_gpus_as_it_asks_for_whatever_its_threads(cluster):
    show = {"sge": "qstat -F gpu -q g.q", "slurm": "printenv CUDA_VISIBLE_DEVICES"}[cluster.kind]
    cluster.run(f"{cluster.dispatcher} --gpu 2 --num-threads 4 log {show}")
    assert {"sge": "gpu=2\n", "slurm": "\n0,1\n"}[cluster.kind] in Path("log").read_text()


def test_the_queue_can_be_chosen_and_a_wrong_one_is_explained(cluster):
    flag = {"sge": "-q", "slurm": "--partition"}[cluster.kind]
    assert "docs/clusters.md" in cluster.run(f"{cluster.dispatcher} {flag} nowhere --gpu 1 log true", status=1)


def test_a_failure_is_shown_while_other_jobs_go_on(cluster):
    Path("job.sh").write_text('[ $1 = 1 ] || { echo "the cause"; kill -9 $$; }; until [ -e go ]; do sleep 0.1; done')
    dispatcher = cluster.start(f"{cluster.dispatcher} JOB=1:2 log/x.JOB.log bash job.sh JOB")
    assert (
        "job 2 failed with status 137 (killed, perhaps for memory), log is in log/x.2" in dispatcher.stdout.readline()
    )
    Path("go").touch()
    rest = dispatcher.stdout.read()
    assert dispatcher.wait() == 1
    assert "the cause" in rest and "1 / 2 failed, log is in log/x.*.log" in rest


@pytest.mark.parametrize("signal", ["INT", "KILL"])
def test_jobs_end_with_the_dispatcher(cluster, signal):
    line = f"echo $$ >pid; exec {cluster.dispatcher} --max-jobs-run 1 JOB=1:3 log.JOB touch began \\; sleep 300"
    dispatcher = cluster.start(line)
    wait_until(Path("began").exists)
    cluster.run(f"kill -{signal} $(<pid)")
    assert dispatcher.wait() != 0
    wait_until(lambda: not cluster.queue(), 30)


def test_a_warning_reaches_the_command_which_has_time_to_act(cluster):
    Path("job.sh").write_text("trap 'sleep 1; echo saved; exit 9' USR1 USR2; touch began; while :; do sleep 0.1; done")
    option, warn = {"sge": ("-notify", "qdel -u root"), "slurm": ("", "scancel -b -s USR1 -u root")}[cluster.kind]
    dispatcher = cluster.start(f"{cluster.dispatcher} {option} log bash job.sh")
    wait_until(Path("began").exists)
    cluster.run(warn)
    assert "saved" in dispatcher.communicate()[0]
    assert dispatcher.returncode == 1


def test_what_only_the_scheduler_knows(cluster):
    """Each of these waits for the dispatcher's rare questions, so they run side by side."""
    submit, query, cancel = (names[cluster.kind] for names in (SUBMIT, QUERY, CANCEL))
    hold = {"sge": "-a 203701010000", "slurm": "-b now+1hour"}[cluster.kind]
    silence = {"sge": "commlib error: timed out", "slurm": "submission failed: Connection refused"}[cluster.kind]
    wrap(submit, f'case $CASE in flaky) mkdir once 2>/dev/null && echo "{silence}" >&2 && exit 1;;\n'
         f'deleted) {shutil.which(submit)} "$@" | tee id; {cancel} $(<id) >&2; exit;; esac')  # fmt: skip
    wrap(query, "[[ $CASE != flaky ]] || { echo >>queries; echo 'no answer' >&2; exit 1; }")
    kill = {"sge": "qdel '$JOB_ID'", "slurm": "scancel -f -s KILL '$SLURM_JOB_ID'"}[cluster.kind]
    lines = {
        "killed": f"log.killed echo last words \\; {kill} \\; sleep 300",
        "deleted": f"{hold} log.deleted true",
        "threads": "--num-threads 99 log.threads true",
        "memory": "--mem 900G log.memory true",
        "patient": f"--mem 1G {hold} log.patient true",
        "flaky": "log.flaky sleep 13",
    }
    started = {
        case: cluster.start(f"echo $$ >{case}.pid; exec {cluster.dispatcher} {line}", CASE=case)
        for case, line in lines.items()
    }
    said = {case: started[case].communicate(timeout=90)[0] for case in lines if case != "patient"}
    assert {case: process.poll() for case, process in started.items()} == dict.fromkeys(lines, 1) | {
        "patient": None,
        "flaky": 0,
    }, said
    assert "last words" in said["killed"]
    assert re.search("deleted|CANCELLED", said["deleted"])
    assert "can never start" in said["threads"]
    assert re.search("can never start|Memory specification", said["memory"])
    assert "trying again" in said["flaky"] and "no answer" in said["flaky"]
    assert 1 <= len(Path("queries").read_text()) <= 3
    cluster.run("kill $(<patient.pid)")
    started["patient"].wait()
    wait_until(lambda: not cluster.queue(), 30)


def test_a_file_that_comes_late_is_no_failure(cluster):
    """The job's view of the submission's folder is another than the dispatcher's, until the test copies it over."""
    wrap(SUBMIT[cluster.kind], 'mkdir elsewhere; sed -i "s|_folder=[^ ]*|_folder=$PWD/elsewhere|" "${@: -1}"')
    Path("quick.py").write_text(
        "from subtools.jobs import queued; queued.QUERY_SECONDS = 2\nfrom subtools.cli import main; main()"
    )
    dispatcher = cluster.start(f"python quick.py {Path(cluster.dispatcher).stem} log true")
    wait_until(Path("elsewhere/1.0").exists)
    time.sleep({"sge": 22, "slurm": 5}[cluster.kind])
    assert dispatcher.poll() is None
    Path("elsewhere/1.0").rename(next(Path("q").iterdir()) / "1.0")
    assert (dispatcher.communicate()[0], dispatcher.returncode) == ("", 0)
