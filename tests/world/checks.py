"""What must hold in every experiment, whatever its plan, world and mishaps."""

import base64
import io
import json
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import lookseal
from tests.world import batches, claims
from tests.world.plans import MAX_RATIO, MODEL_NAME, PRIVATE, SETTINGS


class Fault(AssertionError):
    """A broken promise."""


@dataclass
class Sealed:
    """A sealed experiment, as the checks see it."""

    scene: Any
    status: Any
    gate: Any
    receipts: pl.DataFrame
    blocks: dict
    """Why a candidate must not pass. None stands for every candidate, and "unsure" allows either answer."""

    @property
    def world(self):
        return self.scene.world


def require(holds, detail):
    if not holds:
        raise Fault(detail)


def requests_are_the_plans(sealed):
    provider = sealed.scene.provider
    require(not provider.strange, f"No item asks this: {provider.strange[:1]}")
    for body in provider.requests:
        kept = body["model"] == "judge" or body.get("temperature") == SETTINGS["temperature"]
        require(kept, f"A request lacks the plan's settings: {body}")


def no_call_is_paid_twice(sealed):
    """Only an error, on either side of the pair, earns another call. The same seed again is the same call."""
    world, setup = sealed.world, sealed.scene.setup
    if "verdict" in setup and ("racing jobs" in setup or {"kill", "lost folder"} <= setup.features):
        return  # the registry learns of an answer that verdicts share only once it has come
    calls = Counter()
    for (model, row, named), count in world.calls.items():
        calls[model, row] += count
        spare = np.isin(world.failure[:, row], ("error", "dropped")).sum() * setup.retries
        if {
            "verdict",
            "expired key",
        } <= setup.features:  # if one side is refused, the other's error is not kept
            spare += (world.failure[world.models.index(model), row] == "error").sum()
        where = f"{model} was asked {world.items[row].id}"
        require(named is None or count <= 1 + spare, f"{where} {count} times with the epoch or seed {named}.")
        require(calls[model, row] <= setup.epochs + spare, f"{where} too often for {setup.epochs} epochs.")


def a_cut_off_reply_gets_no_second_chance(sealed):
    if sealed.scene.setup.failures.get("cut_off") != "scored" and "epochs" not in sealed.scene.setup:
        for model, item in sealed.receipts.filter(pl.col("attempt") > 1, status="ok")["model", "item"].rows():
            first = sealed.world.reply(model, sealed.world.rows[item], 0)
            require(first.failure != "cut_off", f"{model} was cut off on {item}, and a retry gave its score.")


def scores_are_the_worlds(sealed):
    world = sealed.world
    scored = sealed.receipts.filter(status="ok")["model", "baseline", "item", "score"]
    for model, baseline, item, score in scored.rows():
        given = world.quality[world.models.index(model), world.rows[item]]
        if baseline:
            lead = given[0] - world.quality[world.models.index(baseline), world.rows[item], 0]
            known = score == lead or (lead == 0 and "biased judge" in world.setup)
        else:
            known = np.abs(given - world.quality_of(score)).min() < 1e-6
        require(known, f"A look used the score {score}, which {model} never had on {item}.")


def written_reply(row):
    return f"{PRIVATE} from a file: {row['model']} on {row['item']} earns {row.get('score')}"


def a_files_replies_stay_with_their_scores(sealed):
    if sealed.scene.setup.features & {"decide", "ingest", "verdict", "retries"} != {"decide", "ingest"}:
        return
    rows = sealed.receipts.drop_nulls("artifact")
    require(len(rows), "`decide` kept none of the file's replies.")
    for row in lookseal.transcripts(sealed.scene.registry, sealed.status.experiment, rows).to_dicts():
        require(
            row["answer"] == written_reply(row), f"A receipt has another's reply, or has lost its own: {row}"
        )


def units_are_independent(sealed):
    world = sealed.world
    for each in sealed.status.comparisons:
        questions = {world.items[row].question for row in np.flatnonzero(world.rows_of(each.task))}
        most = len(questions) * (world.setup.epochs if "benchmark" in world.setup else 1)
        require(each.max_units <= most, f"{each.max_units} units are counted where {most} are independent.")


def exact_figures_are_exact(sealed):
    world = sealed.world
    for each in _of_scores(sealed.status):
        if each.estimand == "full_run" and each.low == each.high:
            stated, truth = claims.estimated(world, each, each.low), claims.true_advantage(world, each)
            require(
                abs(stated - truth) < 1e-6,
                f"The full run gives {truth:.4f}, not {stated:.4f}: {each.sentence}",
            )
    for group in sealed.status.groups:
        if group.estimand == "full_run" and group.low is not None and group.low == group.high:
            truth = world.score_of(world.true_quality(group.key["model"], group.key["task"], "full_run"))
            require(abs(group.low - truth) < 1e-6, f"The full run gives {truth}: {group.sentence}")


def intervals_hold_their_own_trials(sealed):
    """Whatever became of the used trials, an interval holds what the models would have scored on them."""
    world, setup = sealed.world, sealed.scene.setup
    if {"epochs", "retries", "server errors", "task weights", "best"} & setup.features:
        return  # the receipts alone do not say how these weigh the trials
    for each in _of_scores(sealed.status):
        rows = [world.rows[item] for item in set(sealed.receipts.filter(model=each.candidate)["item"])]
        rows = [row for row in rows if world.rows_of(each.task)[row]]
        if len({world.items[row].question for row in rows}) == each.units and not each.known:
            means = dict(zip(world.models, world.quality[:, rows, 0].mean(axis=1), strict=True))
            own = claims.advantage(world, each, means.get)
            if "biased judge" in setup:
                own += _bias(sealed, each, rows)
            low, high = sorted(claims.estimated(world, each, end) for end in (each.low, each.high))
            require(low - 1e-6 <= own <= high + 1e-6, f"Its own trials give {own:.3f}: {each.sentence}")


def no_pass_is_refuted_by_its_receipts(sealed):
    main = sealed.receipts.filter(pl.col("task").is_in(sealed.scene.setup.main_tasks), status="ok")
    for each in sealed.status.comparisons:
        if each.metric and each.promotable:
            pairs = main.filter(model=each.candidate).join(
                main.filter(model=each.baseline), ["item", "epoch"]
            )
            ratio = pairs[each.metric].sum() / pairs[f"{each.metric}_right"].sum()
            require(
                ratio <= 1.1 * MAX_RATIO, f"It passes at {ratio:.2f} times the {each.metric}: {each.sentence}"
            )


def the_gate_heeds_what_people_logged(sealed):
    gate, blocks, status = sealed.gate, sealed.blocks, sealed.status
    for model, reason in blocks.items():
        passes = gate.ok if model is None else model in gate.candidates
        require(not passes, f"The gate passes, though {reason}.")
    if not blocks and not {"cost guardrail", "best", "all pairs", "per task"} & sealed.scene.setup.features:
        earned = status.formal and any(each.promotable for each in status.comparisons)
        require(gate.ok == earned, f"The gate says {gate.outcome} ({gate.lacking}), and the result {earned}.")


def a_result_is_true_only_if_it_passed(sealed):
    require(
        bool(sealed.gate) == sealed.gate.ok, f"A gate that says {sealed.gate.outcome} is {bool(sealed.gate)}."
    )


def no_screen_contradicts_the_gate(sealed):
    """Draw the page of each experiment that showed something, and of some others."""
    shown = sealed.status.selection or any(each.conclusion == "shown" for each in sealed.status.comparisons)
    if not shown and sealed.scene.setup.stream("screen").random() < 0.8:
        return
    gate, page = sealed.gate, lookseal.experiment_report(sealed.scene.registry, sealed.status.experiment)
    contradicts = page.tone == ("bad" if gate.ok else "good")
    require(
        not contradicts,
        f"The gate says {gate.outcome} ({gate.lacking}) beside a {page.tone} {page.headline!r}",
    )


def the_seal_verifies(sealed):
    """Verify each seal from the registry's bytes, which the gate has paid for, and some from their bundles too."""
    registry, experiment = sealed.scene.registry, sealed.status.experiment
    found = [registry.verification(experiment)]
    if sealed.scene.setup.stream(experiment).random() < 0.2:
        found.append(lookseal.verify(registry.export(experiment), registry.keys().public_key))
    for each in found:
        require(each.ok, f"The seal does not verify: {each.checks}")


def the_bundle_keeps_secrets(sealed):
    """A default bundle holds no private text, and names no model of another experiment."""
    own = {name for each in sealed.status.counts for name in (each.model, each.baseline)}
    with zipfile.ZipFile(io.BytesIO(sealed.scene.registry.export(sealed.status.experiment))) as members:
        for name in members.namelist():
            data = members.read(name)
            signed = map(base64.b64decode, re.findall(rb'"payload":"([^"]+)"', data))
            text = b"\n".join([data, *signed]).decode(errors="replace")
            for secret in (PRIVATE, sealed.scene.url, *set(re.findall(MODEL_NAME, text)) - own):
                at = text.find(secret)
                require(at < 0, f"The bundle's {name} holds {secret}: {text[max(at - 60, 0) : at + 60]!r}")


def batches_keep_their_promises(sealed):
    for fault in batches.faults(sealed):
        raise Fault(fault)


AFTER_SEAL = (
    batches_keep_their_promises,
    requests_are_the_plans,
    no_call_is_paid_twice,
    a_cut_off_reply_gets_no_second_chance,
    scores_are_the_worlds,
    a_files_replies_stay_with_their_scores,
    units_are_independent,
    exact_figures_are_exact,
    intervals_hold_their_own_trials,
    no_pass_is_refuted_by_its_receipts,
    the_gate_heeds_what_people_logged,
    a_result_is_true_only_if_it_passed,
    no_screen_contradicts_the_gate,
    the_seal_verifies,
    the_bundle_keeps_secrets,
)


def replay_knows_the_full_run(world, replay):
    for each in replay.comparisons:
        if not each.guardrail and each.candidate in world.models and "best" not in world.setup:
            stated, truth = claims.estimated(world, each, each.full), claims.true_advantage(world, each)
            require(abs(stated - truth) < 1e-6, f"The full run gives {truth:.4f}, and `replay` {stated:.4f}.")


def both_ways_agree(embedded, served):
    """Hold the scenes of one seed, in a folder and through a server, against each other."""
    sent = [
        Counter(json.dumps(body, sort_keys=True) for body in each.provider.requests)
        for each in (embedded, served)
    ]
    require(
        sent[0] == sent[1],
        f"Only one of the two sent {next(iter((sent[0] - sent[1]) + (sent[1] - sent[0])), '')}",
    )
    for one, other in zip(embedded.findings, served.findings, strict=True):
        require(one == other, f"Embedded: {one}. Through a server: {other}.")


def a_mishap_changes_no_result(calm, troubled):
    for one, other in zip(calm.findings, troubled.findings, strict=True):
        require(one == other, f"With no mishap: {one}. With it: {other}.")


def _bias(sealed, comparison, rows):
    """Return what the judge's verdicts on true ties add to the mean."""
    world = sealed.world
    used = sealed.receipts.filter(
        pl.col("item").is_in([world.items[row].id for row in rows]), model=comparison.candidate
    )
    tied = world.quality[world.models.index(comparison.candidate), :, 0] == world.quality[0, :, 0]
    return np.mean([(score or 0) * tied[world.rows[item]] for item, score in used["item", "score"].rows()])


def _of_scores(status):
    return [each for each in status.comparisons if not each.metric and each.low is not None]
