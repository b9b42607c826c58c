"""Holding utterances out of training, for validation."""

import hashlib
from collections import Counter


def choose_validation(utt2spk: dict[str, str], share: float, limit: int) -> set[str]:
    """A fixed draw, which leaves every speaker something to train on."""
    wanted = min(limit, round(share * len(utt2spk)))
    left, chosen = Counter(utt2spk.values()), set[str]()
    for utt in sorted(utt2spk, key=lambda utt: hashlib.md5(utt.encode(), usedforsecurity=False).digest()):
        if len(chosen) < wanted and left[utt2spk[utt]] > 1:
            left[utt2spk[utt]] -= 1
            chosen.add(utt)
    return chosen
