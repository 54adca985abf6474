"""Read results, items, plans and small tables, as people and evaluation tools save them."""

from registry.readers.draft import Draft, draft_plan
from registry.readers.options import ReadOptions
from registry.readers.plan_files import read_items, read_plan
from registry.readers.results import BadRows, read_results, read_with_notes
from registry.readers.scales import stated_directions
from registry.readers.schema import SCHEMA, VERDICT_NAMES, VERDICTS
from registry.readers.sources import Source, read_table
from registry.readers.write import write_table

__all__ = [
    "SCHEMA",
    "VERDICTS",
    "VERDICT_NAMES",
    "BadRows",
    "Draft",
    "ReadOptions",
    "Source",
    "draft_plan",
    "read_items",
    "read_plan",
    "read_results",
    "read_table",
    "read_with_notes",
    "stated_directions",
    "write_table",
]
