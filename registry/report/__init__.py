"""Reports: one self-contained HTML file, or Markdown for a pull request."""

import polars as pl

from registry.audit import Verification
from registry.ledger.details import ExperimentDetails
from registry.report.experiment import experiment_page
from registry.report.page import Page, check_name
from registry.report.sources import bundle_report, experiment_report, finding_report

__all__ = [
    "Page",
    "bundle_report",
    "check_name",
    "experiment_html",
    "experiment_page",
    "experiment_report",
    "finding_report",
]


def experiment_html(
    dossier: ExperimentDetails, receipts: pl.DataFrame | None, verification: Verification | None
) -> str:
    """A whole document with inline styles and no scripts. Safe to call from several threads."""
    return experiment_page(dossier, receipts, verification).html()
