"""Commands that have nothing to do: help, and the stages of a demo that has finished."""

from collections.abc import Iterator

from contest import Contest, Size
from harness import shell
from inputs import Inputs

NOTHING = Size("", 0)


def contests(inputs: Inputs) -> Iterator[Contest]:
    if "short" not in inputs.chosen:
        return
    yield Contest("`subtools --help`", NOTHING, "subtools --help", seconds=0.2)
    shell("subtools recipe new demo --from demo && bash demo/run.sh")
    for task, config in (("Speaker", "xvector"), ("Recognition", "tdnnf")):
        for stage in range(6):
            line = f"bash demo/run.sh --config conf/{config}.yaml --stage {stage} --endstage {stage}"
            yield Contest(f"{task} stage {stage}, again", NOTHING, line, seconds=1)
