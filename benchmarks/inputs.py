"""What a contest is held on: data directories of each size, made by repeating a corpus."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from contest import Size
from harness import make_data

SIZES = ("short", "hour", "largest")


@dataclass(frozen=True)
class Inputs:
    corpora: Path  # Holds speechocean762, an4 and kaldi-an4.
    part: str  # "test" for the table, "train" for profiling, so that nothing is tuned to the table's audio.
    chosen: Collection[str]  # Of SIZES.
    scale: float  # Multiplies the hours.

    def sizes(self, largest: float = 10) -> list[Size]:
        """One short file, an hour, and `largest` hours, which is as much as the peers finish within minutes."""
        wanted = {"short": 0.0, "hour": min(1, largest), "largest": largest}
        hours = sorted({wanted[name] for name in self.chosen})
        return [
            Size(f"{one * self.scale:g} h" if one else "One file", one * self.scale, one == largest) for one in hours
        ]

    def data(self, size: Size, corpus: str = "speechocean762") -> Path:
        """A data directory in the working folder, made once for each path."""
        path = Path(f"{corpus}_{size.hours:g}h")
        if not path.exists():
            make_data(path, self.files(corpus), size.hours)
        return path

    def files(self, corpus: str) -> list[Path]:
        root = self.corpora / corpus
        if corpus == "an4":
            return sorted((root / "wav" / ("an4test_clstk" if self.part == "test" else "an4_clstk")).rglob("*.wav"))
        return sorted(root / line.split()[1] for line in (root / self.part / "wav.scp").read_text().splitlines())
