"""A report is one self-contained HTML file, or Markdown for a pull request."""

import polars as pl

from registry.audit import Verification
from registry.ledger.details import ExperimentDetails
from registry.report.experiment import experiment_page
from registry.report.page import Page, check_name
from registry.report.sources import bundle_report, experiment_report, finding_report, series_report

__all__ = [
    "Page",
    "bundle_report",
    "check_name",
    "experiment_html",
    "experiment_page",
    "experiment_report",
    "finding_report",
    "series_report",
]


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
