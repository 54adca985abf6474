"""The walks run as written, and what the other pages show exists."""

import ast
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml

import lookseal
from lookseal._loading import PACKAGES
from plans import validate_plan
from scripts import reference
from tests.support import commands, scores

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def walk(folder, name):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in blocks(ROOT / "docs" / name, "sh", "python"):
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, code + done.stdout + done.stderr
    return done.stdout


def test_the_walk_from_a_csv_and_then_the_auditors(tmp_path):
    pl.DataFrame(scores({"old": 0.6, "new": 0.7}, 600)).drop("epoch").write_csv(tmp_path / "results.csv")
    walk(tmp_path, "first-experiment.md")
    (tmp_path / "auditor").mkdir()
    for name in ("bundle.zip", "registry.pub"):
        shutil.copy(tmp_path / name, tmp_path / "auditor")
    walk(tmp_path / "auditor", "auditing.md")
    assert "new-vs-old@1" in (tmp_path / "auditor/audit.html").read_text()


def test_the_weekly_gate(tmp_path):
    rates = {"prod": 0.5, "week-1": 0.8, "week-2": 0.8}
    pl.DataFrame(scores(rates, 1000)).drop("epoch").write_csv(tmp_path / "results.csv")
    walk(tmp_path, "weekly-gate.md")
    with lookseal.Registry(tmp_path / ".lookseal") as registry:
        assert registry.series("weekly").to_polars()["candidate", "baseline"].rows() == [
            ("week-1", "prod"),
            ("week-2", "week-1"),
        ]


def test_the_readme_shows_what_its_example_prints(tmp_path):
    (tmp_path / "registry/demo").mkdir(parents=True)
    shutil.copy(ROOT / "registry/demo/scores.csv", tmp_path / "registry/demo")
    ((_, shown),) = blocks(ROOT / "README.md", "text")
    by_order = r"[-+]?\d[\d.]*\b|, (allowing for|which) the early stop[a-z ]*"  # each run draws its own
    assert re.sub(by_order, "", shown.strip()) in re.sub(by_order, "", walk(tmp_path, "../README.md"))
    assert (tmp_path / "report.html").exists()


def test_the_python_example(tmp_path):
    walk(tmp_path, "python.md")
    assert (tmp_path / ".lookseal").exists()


def test_the_reference_pages_are_current():
    assert [page.name for page, text in reference.pages().items() if page.read_text() != text] == [], (
        "make docs"
    )


@every_page
def test_commands_and_their_options_exist(page):
    lines = [
        line for _, code in blocks(page, "sh", "console") for line in code.replace("\\\n", " ").splitlines()
    ]
    for line in lines + re.findall(r"`(lookseal [^`]+)`", page.read_text()):
        if line.startswith("lookseal "):
            command, words = commands(), shlex.split(line, comments=True)[1:]
            while hasattr(command, "commands") and words and not words[0].startswith("-"):
                assert words[0] in command.commands, line
                command = command.commands[words.pop(0)]
            known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
            assert {word for word in words if re.fullmatch(r"--?[a-zA-Z][\w-]*", word)} <= known | {
                "--help"
            }, line


@every_page
def test_plans_are_valid_and_imports_exist(page):
    for _, code in blocks(page, "yaml"):
        validate_plan({"experiment": "e", "models": ["a", "b", "c"], "precision": {}} | yaml.safe_load(code))
    for _, code in blocks(page, "python"):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom):
                assert all(hasattr(importlib.import_module(node.module), each.name) for each in node.names), (
                    code
                )
                assert node.module.partition(".")[0] not in PACKAGES, "the docs use only `lookseal`"
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "lookseal":
                assert node.attr in dir(lookseal), code


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings], (
                anchor
            )
