"""Equal error rate, detection costs, and the cost of log-likelihood ratios."""

import numpy as np

from subtools.errors import UserError


def error_rates(scores: np.ndarray, is_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The miss and false-alarm rates at every threshold, from accepting all trials to accepting none."""
    if is_target.all() or not is_target.any():
        raise UserError("error rates need both target and nontarget trials")
    order = np.argsort(scores)
    ends = np.flatnonzero(np.diff(scores[order], append=np.inf))  # No threshold can part equal scores.
    targets = np.cumsum(is_target[order])[ends]
    others = ends + 1 - targets
    return np.append(0, targets / targets[-1]), np.append(1, 1 - others / others[-1])


def equal_error_rate(misses: np.ndarray, false_alarms: np.ndarray) -> float:
    """Where the two rates cross, between the thresholds on either side."""
    return float(np.interp(0, misses - false_alarms, misses))


def min_dcf(misses: np.ndarray, false_alarms: np.ndarray, p_target: float, c_miss: float, c_fa: float) -> float:
    """As a share of the cost of deciding without listening."""
    miss_cost, false_alarm_cost = c_miss * p_target, c_fa * (1 - p_target)
    return float((miss_cost * misses + false_alarm_cost * false_alarms).min() / min(miss_cost, false_alarm_cost))


def bayes_threshold(p_target: float, c_miss: float = 1, c_fa: float = 1) -> float:
    """The log-likelihood ratio above which accepting costs less than rejecting."""
    return float(np.log(c_fa * (1 - p_target) / (c_miss * p_target)))


def actual_dcf(ratios: np.ndarray, is_target: np.ndarray, p_target: float, c_miss: float, c_fa: float) -> float:
    """The cost of the decisions that log-likelihood ratios call for."""
    accepted = ratios > bayes_threshold(p_target, c_miss, c_fa)
    return min_dcf(1 - accepted[is_target].mean(), accepted[~is_target].mean(), p_target, c_miss, c_fa)


def cllr(ratios: np.ndarray, is_target: np.ndarray) -> float:
    """The cross-entropy of log-likelihood ratios at even odds, in bits. Scores that are all 0 have 1."""
    return float(np.logaddexp(0, -ratios[is_target]).mean() + np.logaddexp(0, ratios[~is_target]).mean()) / np.log(4)
