"""The scoring back end that a model directory stores: mean, LDA, cosine or PLDA, score normalisation, calibration."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import safetensors.numpy
from pydantic import Field, model_validator

from subtools.errors import UserError
from subtools.features.speeds import Speeds
from subtools.files import staged
from subtools.options import Options
from subtools.speaker.model import SpeakerModel
from subtools.speaker.plda import Plda, Scatter, in_blocks, lda, run_means

FILE = "backend.safetensors"
AGAIN = "make it again with `subtools speaker backend`"
LARGEST_COHORT = 10_000
BLOCK = 256  # Trials at a time, so that their embeddings stay in the cache.


class BackendOptions(Options):
    # As in training, each other speed makes new speakers. With none, they are the config's examples.speeds.
    speeds: Speeds = ()
    lda_dim: int = Field(0, ge=0)  # 0 for no LDA.
    scoring: Literal["cosine", "plda"] = "plda"
    shrinkage: float | None = Field(None, ge=0, le=1)  # See `Scatter.of`.
    speaker_variance: float = Field(0.2, ge=0, le=100)  # See `Plda.fit`.
    cohort: Literal["none", "utterances", "speakers"] = "none"
    cohort_top: int = Field(300, ge=2)

    @model_validator(mode="after")
    def _check_cohort(self) -> Self:
        if (self.cohort, self.scoring) == ("speakers", "plda"):
            raise ValueError("PLDA's scores against speakers' means are not like a trial's; use a cohort of utterances")
        return self


class Side(NamedTuple):
    """The enrolments or the tests. A raw score is a dot product of factors, which each side scales and shifts."""

    factors: np.ndarray
    scale: np.ndarray
    shift: np.ndarray


class Scorer(NamedTuple):
    enroll: Side
    test: Side

    def __call__(self, enroll_rows: np.ndarray, test_rows: np.ndarray) -> np.ndarray:
        """A score for each pair of rows."""
        enroll, test = self
        blocks = (slice(first, first + BLOCK) for first in range(0, len(enroll_rows), BLOCK))
        raw = np.concatenate([np.vecdot(enroll.factors[enroll_rows[at]], test.factors[test_rows[at]]) for at in blocks])
        scale = enroll.scale[enroll_rows] + test.scale[test_rows]
        return raw * scale + enroll.shift[enroll_rows] + test.shift[test_rows]


@dataclass(frozen=True)
class Backend:
    mean: np.ndarray
    projection: np.ndarray | None = None
    plda: Plda | None = None
    cohort: np.ndarray | None = None  # Other people's embeddings.
    cohort_top: int = 0
    calibration: np.ndarray | None = None  # The scale and offset that make a score a log-likelihood ratio.

    @classmethod
    def centring(cls, embeddings: np.ndarray) -> Self:
        """The plain cosine, after subtracting the mean."""
        return cls(embeddings.mean(axis=0, dtype=float))

    @classmethod
    def fit(cls, embeddings: np.ndarray, counts: np.ndarray, options: BackendOptions) -> Self:
        """`embeddings` are in runs, one for each speaker, of the lengths `counts`."""
        backend = cls.centring(embeddings)
        if (options.lda_dim or options.scoring == "plda") and (len(counts) < 2 or counts.max() < 2):
            raise UserError("LDA and PLDA need two or more speakers, some with several utterances; see --scoring")
        if options.lda_dim:
            scatter = Scatter.of(embeddings, counts, options.shrinkage)
            backend = replace(backend, projection=lda(scatter, min(options.lda_dim, len(counts) - 1)))
        if options.scoring == "plda":
            scatter = Scatter.of(in_blocks(backend._reduced, embeddings), counts, options.shrinkage)
            backend = replace(backend, plda=Plda.fit(scatter, options.speaker_variance))
        if options.cohort != "none":
            members = run_means(embeddings, counts) if options.cohort == "speakers" else embeddings
            if len(members) < 2:
                raise UserError(f"a cohort needs two or more {options.cohort}")
            cohort = members[:: math.ceil(len(members) / LARGEST_COHORT)].astype(np.float32)
            backend = replace(backend, cohort=cohort, cohort_top=min(options.cohort_top, len(cohort)))
        return backend

    @classmethod
    def load(cls, model: SpeakerModel) -> Self:
        try:
            stored = safetensors.numpy.load((model.path / FILE).read_bytes())
            plda = Plda(*(stored.pop(name) for name in Plda._fields)) if "psi" in stored else None
            if bytes(stored.pop("model_id")).decode() != model.description.id:
                raise UserError(f"{model.path / FILE}: from another model; {AGAIN}")
            return cls(plda=plda, cohort_top=int(stored.pop("cohort_top")), **stored)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise UserError(f"{model.path / FILE}: damaged; {AGAIN}") from None

    def save(self, model: SpeakerModel) -> None:
        parts = vars(self) | (self.plda._asdict() if self.plda else {})
        parts |= {"plda": None, "model_id": np.frombuffer(model.description.id.encode(), np.uint8)}
        arrays = {name: np.asarray(part, order="C") for name, part in parts.items() if part is not None}
        with staged(model.path / FILE) as partial:
            partial.write_bytes(safetensors.numpy.save(arrays))

    def __str__(self) -> str:
        steps = [
            "mean",
            self.projection is not None and f"LDA to {self.projection.shape[1]}",
            "PLDA" if self.plda else "cosine",
            self.cohort is not None and f"normalisation by the top {self.cohort_top} of {len(self.cohort)}",
            self.calibration is not None and "calibration",
        ]
        return ", ".join(step for step in steps if step)

    def scorer(self, enroll: np.ndarray, counts: np.ndarray, test: np.ndarray) -> Scorer:
        """Each of `enroll` is a mean of `counts` embeddings."""
        factors = self._factors(enroll, counts, test)
        if self.cohort is None:
            norms = [(np.zeros(len(rows)), np.ones(len(rows))) for rows in factors]
        else:  # Adaptive S-norm (Matejka et al., 2017): the mean of the score in each side's standard units.
            as_enrolments, tests = self._factors(self.cohort, np.ones(len(self.cohort), int), test)
            norms = [self._top(*self._factors(enroll, counts, self.cohort)), self._top(tests, as_enrolments)]
        scale, offset = (1, 0) if self.calibration is None else self.calibration
        return Scorer(
            *(
                Side(rows, scale / spread / 2, (offset - scale * mean / spread) / 2)
                for rows, (mean, spread) in zip(factors, norms)
            )
        )

    def _reduced(self, embeddings: np.ndarray) -> np.ndarray:
        """Centred, projected, and of length sqrt(dim), as in Kaldi."""
        rows = embeddings - self.mean
        if self.projection is not None:
            rows = rows @ self.projection
        return rows / np.sqrt((rows**2).mean(axis=1, keepdims=True).clip(1e-24))

    def _factors(self, enroll: np.ndarray, counts: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not (plda := self.plda):
            left, right = in_blocks(self._reduced, enroll), in_blocks(self._reduced, test)
            left /= left.shape[1]
            return left, right
        sizes = np.unique(counts)
        return (
            in_blocks(lambda rows, own: plda.enrolment_factors(self._reduced(rows), own, sizes), enroll, counts),
            in_blocks(lambda rows: plda.test_factors(self._reduced(rows), sizes), test),
        )

    def _top(self, rows: np.ndarray, cohort: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each row's highest scores against the cohort."""

        def moments(block: np.ndarray) -> np.ndarray:
            best = np.partition(block @ cohort.T, -self.cohort_top)[:, -self.cohort_top :]
            return np.column_stack([best.mean(axis=1), best.std(axis=1).clip(1e-6)])

        mean, spread = in_blocks(moments, rows).T.astype(float)
        return mean, spread
