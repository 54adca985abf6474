"""Every precision model is written again in NumPyro and sampled by NUTS, as an independent check.

It needs the `mcmc` extra, which is imported only when something is sampled.
"""

from optstop_engine.reference.opinion import Opinion, sampler, second_opinion

__all__ = ["Opinion", "sampler", "second_opinion"]
