"""Every example of the manual runs, and prints what the page shows after it.

The tables that a page takes for granted are in `manual/`. The Rust tests run `functions.md`.
`GEMMDB_BINARY` names another command for the SQL, and `GEMMDB_UPDATE_DOCS` rewrites the outputs.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import gemmdb
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(sql|python)\n(.*?)```(?:\n```text\n(.*?)```)?", re.DOTALL)
WITH_EXAMPLES = [it for it in PAGES if EXAMPLE.search(it.read_text()) and it.stem != "functions"]
BINARY = os.environ.get("GEMMDB_BINARY")
COMMAND = [BINARY] if BINARY else [sys.executable, "-m", "gemmdb"]
# The values of $1 and $2, where they are not a vector of three numbers.
PARAMETERS = {"architecture": [0.5], "speed": [np.eye(3), np.zeros(3)]}


def run_sql(code, page, is_shown):
    """The last table that the command prints, or nothing if that does not matter."""
    if is_shown or page == "tutorial":
        printed = subprocess.check_output([*COMMAND, "films.db", "-c", code], text=True)
        return re.findall(r"(?:\+.*\n(?:\|.*\n)*){3}", printed)[-1] if is_shown else ""
    count = len(set(re.findall(r"\$\d", code)))
    with gemmdb.connect("films.db") as db:
        db.sql(code, PARAMETERS.get(page, [np.ones(3, "float32")])[:count]).fetchall()
    return ""


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda it: it.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = Path(__file__).parent / "manual" / f"{page.stem.lower()}.sql"
    if tables.exists():
        run_sql(tables.read_text(), page.stem, is_shown=False)
    variables = {}

    def as_it_runs(example):
        language, code, shown = example.groups()
        if "://" in code:
            # These need servers, which the tests of object storage have.
            return example[0]
        if language == "sql":
            printed = run_sql(code, page.stem, shown is not None)
        else:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(code, variables)
            printed = output.getvalue()
        return example[0] if shown is None else f"```{language}\n{code}```\n```text\n{printed}```"

    expected = EXAMPLE.sub(as_it_runs, page.read_text())
    if os.environ.get("GEMMDB_UPDATE_DOCS"):
        page.write_text(expected)
    assert page.read_text() == expected


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda it: it.stem)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
            ]
