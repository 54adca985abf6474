"""`run` collects an experiment's trials from the endpoints that its plan names, and from commands."""

import os
from collections.abc import Mapping
from typing import Unpack

from plans import BadInput
from registry.collectors.batch.desk import require_no_open_round
from registry.collectors.batch.runner import BatchRunner
from registry.collectors.job import Job, Where
from registry.collectors.loop import Collected, Options
from registry.collectors.providers.command import Words, split_command
from registry.collectors.scoring import PythonScorer
from registry.collectors.systems import ENDPOINT, of_command
from registry.collectors.trials import Runner

DEFAULT_CONCURRENCY = 8


def run(
    registry: Where,
    experiment: str,
    *,
    commands: Mapping[str, Words] | None = None,
    key_env: Mapping[str, str] | None = None,
    scorer: str | PythonScorer | None = None,
    rpm: float | None = None,
    timeout: float = 600,
    folder: str | os.PathLike[str] | None = None,
    batch: bool = False,
    rounds: int | None = None,
    wait: bool = True,
    **options: Unpack[Options],
) -> Collected:
    """Generate, score and look until the seal. Calling `run` again resumes.

    Args:
        registry: The registry, its location, or None for the default one.
        experiment: The name of a registered experiment whose models have endpoints or commands.
        commands: A mapping from a model's name to the command that answers for it, as a line or a list of words.
        key_env: A mapping from a server's URL to the environment variable that holds its key.
        scorer: The plan's Python scorer, as a callable or by its name, which allows it to run.
        rpm: The most requests a minute to each endpoint.
        timeout: The most seconds that one request or command may take.
        folder: A folder that keeps the journal and a copy of the responses. A run can be resumed without it.
        batch: Whether to use the providers' batch APIs, which take hours and cost half.
        rounds: With `batch`, the most rounds to send. The default is 6.
        wait: With `batch`, False raises `Refused` with the code `pending` where it would wait for a batch.
        **options: Any of `concurrency`, `ahead`, `max_cost`, `max_failures`, `lost`, `store_answers` and
            `progress`.

    Returns:
        The experiment's status, with this run's totals in `run`.

    Example:
        >>> run("my-registry", "capitals@1", concurrency=32, max_cost=5).state  # doctest: +SKIP
        'SEALED'
    """
    if not timeout > 0 or not (rpm is None or rpm > 0):
        raise BadInput("timeout and rpm must be above 0.")
    if not batch and (rounds is not None or not wait):
        raise BadInput("--rounds and --no-wait belong to batches. Add --batch (batch=True).")
    job = Job(registry, experiment, folder)
    given = {name: of_command(split_command(name, words)) for name, words in (commands or {}).items()}
    served = {name: ENDPOINT for name, model in job.plan.models.items() if model.endpoint}
    job.registry._name_systems(job.experiment, served | given)
    connections = options.setdefault("concurrency", DEFAULT_CONCURRENCY)
    if batch:
        runner = BatchRunner(job, commands or {}, key_env, scorer, timeout, options, rounds=rounds, wait=wait)
        return job.block_on(runner.run())
    require_no_open_round(job)
    # Enough to keep the endpoint busy while a look is taken, and in a large plan at most a twentieth of it.
    planned = len(job.plan.models) * job.plan.item_count * job.plan.epochs
    options.setdefault("ahead", min(max(planned // 20, 2 * connections), 8 * connections))
    return job.block_on(Runner(job, commands or {}, key_env, scorer, rpm, timeout, options).run())
