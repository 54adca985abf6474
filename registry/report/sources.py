"""A report can come from a registry, a bundle, or what another command found."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from pydantic import ValidationError

from optstop_engine.outcome import ENDED
from plans import BadInput, CheckFailed
from registry.analysis import Analysis
from registry.audit import Verification, open_bundle
from registry.ledger.details import ExperimentDetails, details_of
from registry.ledger.series import is_series
from registry.offline.bundles import BundleSource, File, opened, public_key
from registry.offline.loading import PlanSource, load_design
from registry.report.analysis import analysis_page
from registry.report.calibration import calibration_page
from registry.report.experiment import experiment_page
from registry.report.page import Page
from registry.report.replay import replay_page
from registry.report.series import series_page
from registry.report.status import changes_command, plain_command
from simulations.calibration import Calibration
from simulations.calibration.check import seed_of
from simulations.replay import Replay

if TYPE_CHECKING:
    from registry.api import Registry

MAX_JSON_BYTES = 2**30

Finding = Analysis | Replay | Calibration
_TELLING_KEYS: dict[str, type[Finding]] = {"descriptive": Analysis, "runs": Replay, "scenarios": Calibration}


def experiment_report(registry: "Registry", experiment: str, *, with_items: bool = False) -> Page:
    """Report an experiment as of its last look. A sealed one is verified first, and CheckFailed raised if it fails.

    Args:
        registry: The registry that holds it. Its private key is not needed.
        experiment: The plan's `experiment` string.
        with_items: Add the items that got worse or better, with their text and both replies.

    Example:
        lookseal.experiment_report(registry, "exp@1").write("report.html")
    """
    found, verification = registry.dossier(experiment), None
    if is_series(found.plan):
        return series_report(registry, experiment)
    if found.standing.state in ENDED:
        verification = registry.verification(experiment)
        if not verification.ok:
            raise _unverified(experiment, verification.checks[0].detail)
    page = experiment_page(found, registry.receipts(experiment), verification)
    if not with_items:
        return page
    from registry.report.changes import Changes, changes_section

    return replace(
        page,
        next_step=page.next_step.replace(
            changes_command(found.standing.experiment, plain_command),
            "the answers are side by side below.",
        ),
        sections=[changes_section(Changes(registry, found.standing)), *page.sections],
    )


def experiment_html(
    dossier: ExperimentDetails, receipts: pl.DataFrame | None, verification: Verification | None
) -> str:
    """Return an experiment's report as HTML, from parts that you hold already. Threads may call it at once.

    Args:
        dossier: What `Registry.dossier` returns.
        receipts: What `Registry.receipts` returns, or None to leave out the descriptive sections.
        verification: What `verify` returns, or None to have the report say that it is not verified.

    Example:
        html = lookseal.experiment_html(registry.dossier("exp@1"), None, None)
    """
    return experiment_page(dossier, receipts, verification).html()


def series_report(registry: "Registry", series: str) -> Page:
    """Report a series, with a chart and a table of its runs. It verifies none of them; a run's own report does.

    Args:
        registry: The registry that holds it.
        series: The `experiment` string of the series' plan.

    Example:
        lookseal.series_report(registry, "weekly").write("weekly.html")
    """
    return series_page(registry.series(series))


def bundle_report(bundle: BundleSource, key: File) -> Page:
    """Report the experiment in a bundle. It raises CheckFailed unless the bundle verifies.

    Args:
        bundle: The bundle's file, or its bytes.
        key: The registry's public key or its file, obtained apart from the bundle.

    Example:
        lookseal.bundle_report("bundle.zip", "registry.pub").write("report.html")
    """
    trusted = public_key(key)
    with opened(bundle) as file:
        try:
            verified = open_bundle(file, trusted)
        except CheckFailed as error:
            raise _unverified("The bundle", str(error)) from error
        return experiment_page(
            details_of(verified.ledger, verified.status), verified.receipts(), verified.verification
        )


def finding_report(finding: Finding | File, plan: PlanSource | None = None) -> Page:
    """Report an analysis, a replay or a calibration.

    Args:
        finding: What `analyze`, `replay` or `calibrate` returned, or a file of its JSON.
        plan: For a calibration, its plan, which adds the power curve.

    Example:
        lookseal.finding_report(lookseal.analyze("results.csv")).write("analysis.html")
    """
    found = finding if isinstance(finding, Finding) else _read(Path(finding))
    if isinstance(found, Calibration):
        family = None if plan is None else load_design(plan).plan.family
        if family and seed_of(family) != found.seed:
            raise BadInput(
                "--plan: this calibration is of another design. Run `lookseal calibrate` on the plan again."
            )
        return calibration_page(found, family)
    if plan is not None:
        raise BadInput("--plan goes with a calibration. Leave it out.")
    return analysis_page(found) if isinstance(found, Analysis) else replay_page(found)


def _unverified(subject: str, detail: str) -> CheckFailed:
    return CheckFailed(f"{subject} does not verify, so it gets no report. {detail}")


def _read(path: Path) -> Finding:
    wanted = "Give what `analyze`, `replay` or `calibrate` prints with --json, or a bundle with --key."
    if path.stat().st_size > MAX_JSON_BYTES:
        raise BadInput(f"{path} is over {MAX_JSON_BYTES:,} bytes. {wanted}")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON. {wanted}") from error
    for key, kind in _TELLING_KEYS.items():
        if isinstance(document, dict) and key in document:
            try:
                found = kind.model_validate(document)
            except ValidationError as error:
                fault = error.errors()[0]
                raise BadInput(
                    f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}. {wanted}"
                ) from error
            if (
                isinstance(found, Calibration)
                or found.groups
                or (isinstance(found, Replay) and (found.comparisons or found.selection))
            ):
                return found
    raise BadInput(f"{path} holds no analysis, replay or calibration. {wanted}")
