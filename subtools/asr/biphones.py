"""What the network's outputs stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from subtools.asr.lang import EPSILON
from subtools.errors import UserError
from subtools.files import digest, read_json, write_json

FILE = "outputs.json"
KALDI_FILE = "kaldi_outputs.json"  # Instead, in an imported model: an `id`, and the pairs of outputs of its `phones`.


def outputs_id(folder: Path) -> str | None:
    """The same for the models that can share a graph."""
    if (folder / KALDI_FILE).exists():
        return read_json(folder / KALDI_FILE)["id"]
    return Biphones.read(folder).id if (folder / FILE).exists() else None


@dataclass(frozen=True)
class Biphones:
    """A unit is a phone after one particular phone, or after any other.

    Unit u has Kaldi's chain topology: output 2u for its first frame, and 2u + 1 for any further ones.
    """

    monophones: tuple[str, ...]  # The first units: every phone of the training data.
    pairs: tuple[tuple[str, str], ...]  # The others, as (left, phone). An utterance starts after <eps>.

    @classmethod
    def choose(cls, counts: Mapping[tuple[str, str], float], most: int, min_count: float) -> Self:
        """Keep the most frequent pairs, but leave each monophone enough data to serve in unseen contexts."""
        left_over: dict[str, float] = {}
        for (_, phone), count in counts.items():
            left_over[phone] = left_over.get(phone, 0) + count
        pairs: list[tuple[str, str]] = []
        for pair, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            if len(pairs) < most and min(count, left_over[pair[1]] - count) >= min_count:
                pairs.append(pair)
                left_over[pair[1]] -= count
        return cls(tuple(sorted(left_over)), tuple(sorted(pairs)))

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / FILE).exists():
            hint = f"; did you mean {folder / 'model'}?" if (folder / "model" / FILE).exists() else ""
            if (folder / "model.json").exists():
                hint = "; for a model from Kaldi, make the graph with Kaldi and import it with --graph"
            raise UserError(f"{folder}: not a recogniser that subtools trained, since it has no {FILE}{hint}")
        try:
            values = read_json(path)
            return cls(tuple(values["monophones"]), tuple(tuple(pair.split()) for pair in values["biphones"]))
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{path}: damaged; expected lists of monophones and biphones") from None

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, {"monophones": self.monophones, "biphones": [" ".join(p) for p in self.pairs]})

    @property
    def id(self) -> str:
        return digest(self.monophones, self.pairs)

    @property
    def num_outputs(self) -> int:
        return 2 * len(self.phones)

    @cached_property
    def phones(self) -> list[str]:
        """The phone of each unit."""
        return [*self.monophones, *(phone for _, phone in self.pairs)]

    @cached_property
    def _units(self) -> dict[Sequence[str], int]:
        return {key: unit for unit, key in enumerate([*self.monophones, *self.pairs])}

    def unit(self, left: str, phone: str) -> int:
        return self._units.get((left, phone), self._units[phone])

    def units(self, phones: Sequence[str]) -> list[int]:
        """Of a whole utterance."""
        return [self.unit(left, phone) for left, phone in zip([EPSILON, *phones], phones)]
