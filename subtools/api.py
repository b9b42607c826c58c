"""`subtools.load`: a model directory as an object that takes audio."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from subtools.errors import UserError
from subtools.inference.devices import Precision
from subtools.inference.model import DESCRIPTION, model_folder, read_description

if TYPE_CHECKING:
    from subtools.asr.model import AsrModel
    from subtools.speaker.model import SpeakerModel


def read_model(path: Path) -> "AsrModel | SpeakerModel":
    """Of either task. Only that task's code is imported."""
    match task := read_description(path := model_folder(path)).get("task"):
        case "asr":
            from subtools.asr.model import AsrModel

            return AsrModel.read(path)
        case "speaker":
            from subtools.speaker.model import SpeakerModel

            return SpeakerModel.read(path)
    raise UserError(f"{path / DESCRIPTION}: the task is {task}, not asr or speaker")


def load(
    model: str | os.PathLike[str],
    *,
    precision: Precision = "auto",
    threads: int = 1,
    gpu: int | None = None,
    **options: Any,
) -> Any:
    """A `Recogniser`, with `transcribe` and `stream`, or a `Verifier`, with `embed` and `verify`.

    `threads` are those of one call. A recogniser's `options` are `graph` and the search's, such as `beam` or `pause`.
    """
    loaded: Any = read_model(Path(model))
    if loaded.task == "speaker":
        from subtools.speaker.verify import Verifier

        if options:
            raise UserError(f"{model}: a speaker model has no option {', '.join(options)}")
        return Verifier(loaded, gpu, precision, threads)

    from subtools.asr.live import Recogniser
    from subtools.asr.search import SearchOptions

    SearchOptions.parse({name: value for name, value in options.items() if name != "graph"}, "subtools.load")
    return Recogniser(loaded, gpu, precision, threads, **options)
