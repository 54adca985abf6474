import math

from scipy import optimize, stats
from statsmodels.stats.weightstats import DescrStatsW


def with_extremes(values, low, high):
    """statsmodels' weighted 95% t interval, with the pseudo-units' weight found by search."""
    weight = optimize.brentq(lambda w: w + stats.norm.isf(0.025) * math.sqrt(w) + math.log(0.025), 0, 9)
    return DescrStatsW([*values, low, high], [*[1] * len(values), weight, weight]).tconfint_mean()
