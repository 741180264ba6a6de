import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_group

from guanaco_assets.cli.main import app
from guanaco_assets.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("file", ["settings.md", "graph.svg"])
def test_a_generated_file_is_current(file):
    script = f"docs/generate_{Path(file).stem}.py"
    generated = subprocess.check_output([sys.executable, ROOT / script], text=True)
    assert (ROOT / "docs" / file).read_text() == generated, f"Run: .venv/bin/python {script} > docs/{file}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_files_commands_and_settings_that_exist(page):
    text = page.read_text()
    commands = set(get_group(app).commands)
    assert set(re.findall(r"(?:`|^|bin/)guanaco ([a-z]+)", text, re.MULTILINE)) <= commands
    assert {name.lower() for name in re.findall(r"GUANACO_([A-Z_]+[A-Z0-9_]*)", text)} <= Settings.model_fields.keys()
    assert [link for link in re.findall(r"]\(([^):#]+)[)#]", text) if not (page.parent / link).exists()] == []
