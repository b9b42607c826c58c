"""An i-vector extractor, and the folder in which Kaldi keeps one."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from subtools.data.archives import read_matrix
from subtools.data.objects import encode_object
from subtools.errors import UserError, located
from subtools.features.online_cmvn import OnlineCmvnOptions
from subtools.features.options import FeatureOptions
from subtools.features.stored import FeatureSettings
from subtools.files import digest, read_json, staged
from subtools.ivector.options import SpliceOptions
from subtools.ivector.projection import Projection
from subtools.ivector.ubm import Ubm
from subtools.ivector.variability import Variability
from subtools.options import read_flags

FILES = (
    "final.ie", "final.ie.id", "final.dubm", "final.mat", "global_cmvn.stats", "online_cmvn.conf",
    "online_cmvn_iextractor", "splice_opts", "splice.conf", "features.json",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Extractor:
    """Frames are normalised, spliced, projected and shared among the UBM's Gaussians; an i-vector explains them."""

    global_stats: np.ndarray
    cmvn: OnlineCmvnOptions
    left_context: int
    right_context: int
    projection: Projection
    ubm: Ubm
    variability: Variability
    normalised_stats: bool  # Otherwise only the UBM sees normalised frames, and the i-vector explains the raw ones.
    features: FeatureOptions | None = None  # Those of the training data, if they had a record.

    @property
    def dim(self) -> int:
        return self.variability.dim

    @property
    def feature_dim(self) -> int:
        return self.global_stats.shape[1] - 1

    @cached_property
    def id(self) -> str:
        """The same for every copy of an extractor."""
        model = self.variability
        arrays = [self.global_stats, self.projection.matrix, self.ubm.weights, self.ubm.means_invvars]
        arrays += [self.ubm.inv_vars, model.loadings, model.precisions]
        hashes = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
        return digest(hashes, self.cmvn.model_dump(), self.left_context, self.normalised_stats, model.prior_offset)

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For online estimation, in single precision: the Gaussians' means under the prior, and the model's `terms`."""
        means = self.variability.prior_offset * self.variability.loadings[:, :, 0]
        return means.astype(np.float32), *self.variability.terms(np.float32)

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not folder.is_dir():
            raise UserError(f"{folder}: no such extractor folder")
        variability, ubm = Variability.read(folder / "final.ie"), Ubm.read(folder / "final.dubm")
        matrix, global_stats = (read_matrix(folder / name) for name in ("final.mat", "global_cmvn.stats"))
        cmvn, splice = OnlineCmvnOptions.from_conf(folder / "online_cmvn.conf"), _read_splice(folder)
        with located(folder / "global_cmvn.stats"):
            feature_dim = cmvn.check(global_stats)

        if (found := variability.loadings.shape[:2]) != (shape := ubm.inv_vars.shape):
            raise UserError(
                f"{folder}: the Gaussians and their dimension are {found} in final.ie, {shape} in final.dubm"
            )
        width = splice.left_context + 1 + splice.right_context
        if matrix.shape == (shape[1], width * feature_dim):
            matrix = np.pad(matrix, [(0, 0), (0, 1)])
        if matrix.shape != (shape[1], width * feature_dim + 1):
            raise UserError(
                f"{folder / 'final.mat'}: shape {matrix.shape} does not take {width} spliced frames "
                f"of dimension {feature_dim} to the UBM's {shape[1]}; see splice_opts and global_cmvn.stats"
            )
        record = folder / "features.json"
        return cls(
            global_stats.astype(float), cmvn, splice.left_context, splice.right_context,
            Projection(matrix.astype(np.float32)), ubm, variability, (folder / "online_cmvn_iextractor").exists(),
            FeatureSettings.parse({"features": read_json(record)}, record).features if record.exists() else None,
        )  # fmt: skip

    def write(self, folder: Path) -> None:
        """To a folder that is empty or not there yet."""
        splice = [f"--left-context={self.left_context}", f"--right-context={self.right_context}"]
        cmvn = self.cmvn.model_dump(exclude={"type"}) | {"skip_dims": ":".join(map(str, self.cmvn.skip_dims))}
        texts = {
            "online_cmvn.conf": "\n".join(f"--{key.replace('_', '-')}={value}".lower() for key, value in cmvn.items()),
            "splice_opts": " ".join(splice),  # For Kaldi's scripts,
            "splice.conf": "\n".join(splice),  # and for its binaries.
        }
        if self.normalised_stats:
            texts["online_cmvn_iextractor"] = ""
        if self.features:
            texts["features.json"] = self.features.model_dump_json(indent=2)
        with staged(folder) as partial:
            partial.mkdir()
            for name, text in texts.items():
                (partial / name).write_text(text + "\n")
            (partial / "global_cmvn.stats").write_bytes(encode_object(self.global_stats))
            (partial / "final.mat").write_bytes(encode_object(self.projection.matrix))
            (partial / "final.dubm").write_bytes(self.ubm.encode())
            (partial / "final.ie").write_bytes(self.variability.encode())


def _read_splice(folder: Path) -> SpliceOptions:
    if not (path := folder / "splice_opts").exists() and (folder / "splice.conf").exists():
        path = folder / "splice.conf"
    return SpliceOptions.parse(read_flags(path), path, flags=True)
