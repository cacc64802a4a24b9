"""The links, anchors and source paths in the Markdown files."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORIES = (".ci", "docs", "engine", "export", "gizmos", "plugin", "tests")
SOURCE_PATHS = [
    *ROOT.glob("*.*"),
    *(path for name in SOURCE_DIRECTORIES for path in (ROOT / name, *(ROOT / name).rglob("*"))),
]
PAGES = sorted(path for path in SOURCE_PATHS if path.suffix == ".md")
# Directories of the user's training assets, which the docs write like packages.
ASSET_DIRECTORIES = {"characters/", "footage/", "hair/", "hdri/", "photos/", "textures/"}

CODE_BLOCK = re.compile(r"^```.*?^```|(?<=\n\n)(?: {4}[^\n]*\n)+", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`]+`")


def list_anchors(text):
    """Return the anchors that GitHub generates for the headings in `text`."""
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", text), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_dead_links(page):
    """Return the relative links in `page` whose file or anchor does not exist."""
    prose = CODE_SPAN.sub("", CODE_BLOCK.sub("", page.read_text("utf-8")))
    dead_links = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in list_anchors(target.read_text("utf-8"))):
            dead_links.append(link)
    return dead_links


def is_source_path(token):
    """Return whether `token` names a Python file, a package with a final slash, or a path in a source directory."""
    if not re.fullmatch(r"[\w./-]+", token) or token in ASSET_DIRECTORIES:
        return False
    is_package = re.fullmatch(r"[a-z][a-z0-9_/-]*/", token) is not None
    return token.endswith(".py") or is_package or token.startswith(tuple(f"{name}/" for name in SOURCE_DIRECTORIES))


def find_missing_source_paths(text):
    """Return the source paths in the code of `text` that no path of the repository ends with."""
    code = [*CODE_BLOCK.findall(text), *CODE_SPAN.findall(CODE_BLOCK.sub("", text))]
    tokens = " ".join(code).replace("`", " ").split()
    existing_paths = [f"{path.as_posix()}/" for path in SOURCE_PATHS]
    return [
        token
        for token in filter(is_source_path, tokens)
        if not any(path.endswith(f"/{token.rstrip('/')}/") for path in existing_paths)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert find_dead_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    assert find_missing_source_paths(page.read_text("utf-8")) == []


def test_readme_links_to_every_manual_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name}" not in readme] == []


def test_dead_files_and_anchors_are_found(tmp_path):
    (tmp_path / "farm.md").write_text("# The farm\n\n## `--render`, in chunks\n\n```\n# Disk\n```\n")
    page = tmp_path / "page.md"
    valid_links = ["#title", "farm.md", "farm.md#--render-in-chunks", "https://example.invalid/missing.md"]
    dead_links = ["#missing", "farm.md#disk", "missing.md"]
    page.write_text("# Title\n" + " ".join(f"[`text`]({link})" for link in valid_links + dead_links))
    assert find_dead_links(page) == dead_links


def test_missing_source_paths_are_found():
    text = "`solve/fx.py`, `solve/`, `shot/plate`, `fill/` and `motion/fx.py`\n\n    python tests/missing OUT\n"
    assert sorted(find_missing_source_paths(text)) == ["fill/", "motion/fx.py", "tests/missing"]
