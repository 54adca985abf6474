"""NUTS runs as one compiled function, which is NumPyro at its fastest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy

from optstop_engine.arrays import Floats
from plans.precision import ResolvedPrior

CHAINS = 4
WARMUP = 1_000


def sample(
    model: Callable[..., None], prior: ResolvedPrior, data: tuple[Floats, ...], steps: int, seed: int
) -> dict[str, Floats]:
    """Pool `steps` draws from each of four chains. Data of the same shapes reuse the compiled function."""
    with jax.enable_x64(True):
        draws = _chains(model, prior, steps, jax.random.key(seed), data)
        return {name: np.asarray(values).reshape(-1, *values.shape[2:]) for name, values in draws.items()}


@partial(jax.jit, static_argnums=(0, 1, 2))
def _chains(model: Callable[..., None], prior: ResolvedPrior, steps: int, key: Any, data: Any) -> Any:
    arguments = (prior, *data)
    start, advance = hmc(partial(potential_energy, model, arguments, {}))
    # Only the shapes are wanted. Running the model here would compile each of its operations alone.
    shapes = jax.eval_shape(
        lambda: initialize_model(key, model, model_args=arguments, validate_grad=False).param_info.z
    )
    zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = advance(state)
        return state, state.z

    def chain(key: Any) -> Any:
        placing, moving = jax.random.split(key)
        origin = unravel(jax.random.uniform(placing, zeros.shape, minval=-0.5, maxval=0.5))
        state = start(origin, num_warmup=WARMUP, rng_key=moving)
        kept = jax.tree.map(lambda each: each[WARMUP:], jax.lax.scan(step, state, length=WARMUP + steps)[1])
        return jax.vmap(partial(constrain_fn, model, arguments, {}, return_deterministic=True))(kept)

    return jax.lax.map(chain, jax.random.split(key, CHAINS))
