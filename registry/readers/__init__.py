"""Files to rows: results, items, plans and small tables, as people and evaluation tools save them."""

from registry.readers.draft import Draft, draft_plan
from registry.readers.plan_files import read_items, read_plan
from registry.readers.results import BadRows, ReadOptions, read_results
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
    "stated_directions",
    "write_table",
]
