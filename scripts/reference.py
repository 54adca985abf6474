"""Write the reference pages from the code's own descriptions: python -m scripts.reference"""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import lookseal
from plans import json_schema
from registry.cli import build

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- `make docs` writes the rest of this page. -->"
_CONSTRUCTED = ("EarlyStopper", "Registry")


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def plan_fields() -> Iterator[str]:
    schema = json_schema()
    sections = [("Top level", schema)]
    for title, section in sections:
        yield from (f"## {title}", "", "| Field | Values | Default | Meaning |", "|---|---|---|---|")
        for name, field in section["properties"].items():
            inner = re.search(r"#/\$defs/(\w+)", json.dumps(field))
            nested = schema["$defs"][inner[1]] if inner else {}
            if "properties" in nested and all(nested is not known for _, known in sections):
                sections.append((f"`{name}`" if section is schema else f"{title[:-1]}.{name}`", nested))
            default = field.get("default")
            shown = "required" if name in section.get("required", ()) else ""
            if default not in (None, [], {}):
                shown = f"`{default if isinstance(default, str) else json.dumps(default)}`"
            meaning = _cell(field.get("description", ""))
            yield f"| `{name}` | {_values(field, schema['$defs'])} | {shown} | {meaning} |"
        yield ""


def _values(field: dict[str, Any], definitions: dict[str, Any]) -> str:
    field = definitions[field["$ref"].rpartition("/")[2]] if "$ref" in field else field
    if "anyOf" in field:
        options = (_values(each, definitions) for each in field["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(options))
    if "enum" in field or "const" in field:
        return ", ".join(f"`{each}`" for each in field.get("enum") or [field["const"]])
    words = {"string": "text", "array": "list", "object": "mapping", "boolean": "true, false"}
    return str(field.get("format") or words.get(field.get("type", ""), field.get("type", "any")))


def commands(command: Any = None, path: str = "lookseal") -> Iterator[str]:
    command = command or typer.main.get_command(build())
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from commands(inner, f"{path} {name}")
        return
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join([path, *(each.metavar or each.name.upper() for each in arguments)])
    yield from (f"## `{usage}`", "", _cell(command.help), "")
    options = [
        each
        for each in command.params
        if each not in arguments and not each.hidden and each.opts[0] not in ("--json", "--registry")
    ]
    for option in options:
        names, meaning = option.get_help_record(typer.Context(command))
        yield f"- `{names}`: {' '.join(meaning.split())}".removesuffix(": ")
    yield from [""] if options else []


def python_calls() -> Iterator[str]:
    methods = {name: each for name, each in vars(lookseal.Registry).items() if inspect.isfunction(each)}
    public = {name: getattr(lookseal, name) for name in lookseal.__all__}
    calls = {name: each for name, each in public.items() if inspect.isfunction(each) or name in _CONSTRUCTED}
    for title, members in (("`Registry` methods", methods), ("Other calls in `lookseal`", calls)):
        yield from (f"## {title}", "", "| Call | Does |", "|---|---|")
        for name, member in members.items():
            if not name.startswith("_"):
                summary = (inspect.getdoc(member) or "").partition("\n\n")[0]
                yield f"| `{name}({_parameters(member)})` | {_cell(summary)} |"
        yield ""
    types = ", ".join(f"`{name}`" for name in public if name not in calls)
    yield from ("## Types, errors and constants", "", f"{types}.", "")


def _parameters(member: Any) -> str:
    parameters = [each for name, each in inspect.signature(member).parameters.items() if name != "self"]
    bare = inspect.Signature([each.replace(annotation=inspect.Parameter.empty) for each in parameters])
    return re.sub(r"=<[^,]*>", "=…", str(bare)[1:-1])


def pages() -> dict[Path, str]:
    generated = {"plan.md": plan_fields, "cli.md": commands, "python.md": python_calls}
    texts = {
        DOCS / name: (DOCS / name).read_text("utf-8").partition(MARK)[0] + "\n".join([MARK, "", *lines()])
        for name, lines in generated.items()
    }
    return texts | {DOCS / "plan.schema.json": json.dumps(json_schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
