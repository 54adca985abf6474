"""Every precision model again in NumPyro, sampled by NUTS: an independent check of the integration.

It needs the `mcmc` extra, which is imported only when something is sampled.
"""

from optstop_engine.reference.opinion import Opinion, sampler, second_opinion

__all__ = ["Opinion", "sampler", "second_opinion"]
