"""Holding utterances out of training, for validation."""

import hashlib
from collections import Counter

import numpy as np


def choose_validation(utt2spk: dict[str, str], share: float, limit: int) -> set[str]:
    """A fixed draw, which leaves every speaker something to train on."""
    wanted = min(limit, round(share * len(utt2spk)))
    left, chosen = Counter(utt2spk.values()), set[str]()
    utts = list(utt2spk)
    draws = np.fromiter((hashlib.md5(utt.encode(), usedforsecurity=False).digest() for utt in utts), "S8", len(utts))
    for utt in map(utts.__getitem__, draws.view(">u8").argsort()):
        if len(chosen) == wanted:
            break
        if left[utt2spk[utt]] > 1:
            left[utt2spk[utt]] -= 1
            chosen.add(utt)
    return chosen
