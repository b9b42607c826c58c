"""Beam search through kaldi-decoder, as a stream."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import kaldi_decoder
import kaldifst
import numpy as np
from pydantic import Field

from subtools.asr.biphones import outputs_id
from subtools.asr.fsts import Fst
from subtools.asr.lang import RESERVED
from subtools.data.tables import parse_table
from subtools.errors import UserError
from subtools.files import check_format, read_json, read_text, write_json
from subtools.options import Options

FORMAT = 1
FST, WORDS, RECORD = "HCLG.fst", "words.txt", "graph.json"
MIN_ACTIVE = 200
KALDIS = "a model of Kaldi's gets its own from `subtools model import-kaldi --graph`"


class SearchOptions(Options):
    """As in Kaldi, a path costs graph + insertion_penalty * words - outputs / lm_weight; beams are such costs."""

    beam: float = Field(15, gt=0)
    max_active: int = Field(7000, ge=2, lt=2**31)
    lm_weight: float = Field(1, gt=0)
    insertion_penalty: float = 0
    pause: float = Field(0.8, ge=0.1, le=3600)  # Seconds of silence that end a segment.

    def updated(self, **overrides: float | None) -> Self:
        given = {name: value for name, value in overrides.items() if value is not None}
        return self.parse(self.model_dump() | given, "command line", flags=True)


class Record(Options):
    """graph.json. A graph from elsewhere needs none."""

    format: int = FORMAT
    complete: bool = True
    outputs: str | None = None  # Digests of the model's output table, and of the lang and language model.
    sources: str | None = None
    search: SearchOptions = SearchOptions()
    silence: tuple[int, ...] = ()  # The input labels of the silence between words.

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / RECORD).exists():
            return cls()
        values = read_json(path)
        check_format(path, values.get("format", FORMAT) if isinstance(values, dict) else None, FORMAT)
        return cls.parse(values, path)

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.model_dump())


def graph_folder(path: Path) -> Path:
    """A graph is named by its folder or by its FST."""
    return path.parent if path.is_file() else path


def store_options(graph: Path, **options: float | None) -> None:
    record = Record.read(folder := graph_folder(graph))
    record.model_copy(update={"search": record.search.updated(**options)}).write(folder)


def describe_graph(folder: Path) -> dict[str, float] | None:
    if not (folder / FST).exists():
        return None
    words = set(read_symbols(folder / WORDS).values()).difference(RESERVED)
    return {"words": len(words), "bytes": (folder / FST).stat().st_size} | Record.read(folder).search.model_dump()


@dataclass(frozen=True)
class Graph:
    fst: Fst
    words: dict[int, str]
    num_outputs: int
    options: SearchOptions
    silence: frozenset[int] = frozenset()

    @classmethod
    def read(cls, graph: Path, model: Path | None, num_outputs: int, **overrides: float | None) -> Self:
        """Load a graph folder, or its HCLG.fst, and check it against the network. kaldi-decoder checks nothing."""
        folder = graph_folder(graph)
        path = folder / FST if folder == graph else graph
        record = Record.read(folder)
        if not (path.exists() and record.complete):
            raise UserError(f"{folder}: no decoding graph; `subtools asr graph` makes one, and {KALDIS}")
        if model and record.outputs and record.outputs != outputs_id(model):
            raise UserError(f"{folder}: made for a model with other outputs than {model}; run `subtools asr graph`")
        options, fst, words = record.search.updated(**overrides), Fst.read(path), read_symbols(folder / WORDS)
        if (label := fst.arcs["input"].view("<u4").max(initial=0)) > num_outputs:
            raise UserError(
                f"{path}: has the input label {label}, but the network has {num_outputs} outputs; "
                f"label k must stand for output k - 1, not for a transition-id; {KALDIS}"
            )
        if fst.has_endless_loop():
            raise UserError(f"{path}: has a loop of arcs without input, with a negative cost")
        labels = fst.arcs["output"][fst.arcs["output"] != 0]
        if len(unnamed := labels[~np.isin(labels, list(words))]):
            raise UserError(f"{folder / WORDS}: no word for the graph's output label {unnamed[0]}")
        return cls(fst, words, num_outputs, options, frozenset(record.silence))

    @cached_property
    def native(self) -> kaldifst.StdConstFst:
        """Any state can end a path, at the cost of a beam.

        The decoder gives a path to a final state if it has one, however bad, even when asked not to. In the middle of
        a sentence, that path is made up.
        """
        states, penalty = self.fst.states.copy(), self.options.insertion_penalty
        states["final"][np.isinf(states["final"])] = self.options.beam
        return replace(self.fst.with_penalty(penalty) if penalty else self.fst, states=states).native()

    def search(self) -> "Search":
        return Search(self)

    def decode(self, outputs: np.ndarray) -> list[str]:
        search = self.search()
        search.accept(outputs)
        return search.best().words


class BestPath(NamedTuple):
    labels: list[int]  # One for each frame.
    words: list[str]
    cost: float


class Search:
    """The best path through one utterance. Any split of the outputs gives the same words."""

    def __init__(self, graph: Graph) -> None:
        self._graph, options = graph, graph.options  # The decoder does not keep the FST alive.
        settings = kaldi_decoder.FasterDecoderOptions(
            beam=options.beam, max_active=options.max_active, min_active=min(MIN_ACTIVE, options.max_active - 1)
        )
        self._decoder = kaldi_decoder.FasterDecoder(graph.native, settings)
        self._decoder.init_decoding()

    def accept(self, outputs: np.ndarray) -> None:
        """Advance over the next (frames, num_outputs) network outputs."""
        if not len(outputs):
            return
        if outputs.ndim != 2 or outputs.shape[1] != self._graph.num_outputs:
            raise UserError(f"network outputs of shape {outputs.shape}, but the model has {self._graph.num_outputs}")
        if not np.isfinite(outputs).all():
            raise UserError("the network's outputs are not finite")
        scaled = np.divide(outputs, self._graph.options.lm_weight, dtype=np.float32)
        self._decoder.advance_decoding(kaldi_decoder.DecodableCtc(scaled, self._decoder.num_frames_decoded()))

    def best(self, use_final_costs: bool = True) -> BestPath:
        """The best path so far that ends a sentence, or if the beam holds none, the best of all."""
        found, path = self._decoder.get_best_path(use_final_costs)
        if not (found and self._decoder.num_frames_decoded()):
            return BestPath([], [], 0.0)
        _, labels, words, weight = kaldifst.get_linear_symbol_sequence(path)
        return BestPath(labels, [self._graph.words[word] for word in words], weight.value1 + weight.value2)

    def can_end(self, best: BestPath) -> bool:
        """Whether the path that `best` has just given ends a sentence."""
        return best.cost - self.best(use_final_costs=False).cost < 0.99 * self._graph.options.beam


def read_symbols(path: Path) -> dict[int, str]:
    table = parse_table(read_text(path), path, range(1, 2))
    if wrong := [word for word, label in table.items() if not label.isdecimal()]:
        raise UserError(f"{path}: expected a number after {wrong[0]}, found {table[wrong[0]]}")
    return {int(label): word for word, label in table.items()}
