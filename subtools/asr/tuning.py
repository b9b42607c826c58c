"""Choosing the search's weights on development data."""

import logging
from dataclasses import replace
from pathlib import Path

from subtools.asr.lang import read_texts
from subtools.asr.model import AsrModel
from subtools.asr.search import Graph, SearchOptions, store_options
from subtools.asr.wer import count_errors
from subtools.data.archives import load
from subtools.data.fanout import record_beside
from subtools.data.tables import Table, read_table
from subtools.errors import UserError, located, some_of

LM_WEIGHTS = (0.4, 0.55, 0.7, 0.85, 1.0, 1.2, 1.4, 1.7, 2.0, 2.5)
PENALTIES = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0)

logger = logging.getLogger(__name__)


def tune(model: Path, data: Path, outputs: Path, graph: Path, characters: bool, most: int) -> None:
    """Store the best weights with the graph. They go by no more than `most` of the utterances, spread evenly."""
    references, scp = read_texts(data), read_table(outputs / "output.scp")
    if missing := [utt for utt in references if utt not in scp]:
        raise UserError(f"{outputs / 'output.scp'}: no outputs for {some_of(missing)}")
    chosen = {utt: scp[utt] for utt in sorted(references)[:: max(1, -(-len(references) // most))]}
    described = AsrModel.read(model).description
    if any((record_beside(entry) or {}).get("model_id", described.id) != described.id for entry in chosen.values()):
        raise UserError(f"{outputs}: the outputs are from another model than {model}; run `subtools asr compute`")
    loaded = Graph.read(graph, model, described.outputs)
    with located(data):
        best = _scan(loaded, chosen, references, characters)
    store_options(graph, **best.model_dump())


def _scan(graph: Graph, outputs: Table, references: Table, characters: bool) -> SearchOptions:
    """The LM weight and penalty with the fewest errors, by scanning each in turn. Ties go to those nearest 1 and 0."""
    references = {utt: references[utt] for utt in outputs}
    rates: dict[tuple[float, float], float] = {}

    def rank(point: tuple[float, float]) -> tuple[float, float]:
        if point not in rates:
            trial = replace(graph, options=graph.options.updated(lm_weight=point[0], insertion_penalty=point[1]))
            hypotheses = {}
            for utt, entry in outputs.items():
                with located(f"utterance {utt}"):
                    hypotheses[utt] = " ".join(trial.decode(load(entry)))
            rates[point] = count_errors(references, hypotheses, characters).rate
        return rates[point], abs(point[0] - 1) + abs(point[1]) / 4

    best, before = (1.0, 0.0), None
    while best != before:
        before = best
        best = min([best, *((weight, best[1]) for weight in LM_WEIGHTS)], key=rank)
        best = min([best, *((best[0], penalty) for penalty in PENALTIES)], key=rank)
    logger.info(
        f"LM weight {best[0]:g} and insertion penalty {best[1]:g} give {'CER' if characters else 'WER'} "
        f"{rates[best]:.2f}% on {len(outputs)} utterances; 1 and 0 give {rates[1.0, 0.0]:.2f}%"
    )
    return graph.options.updated(lm_weight=best[0], insertion_penalty=best[1])
