"""The manual's links lead somewhere, and every page can be found."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INDEX = ROOT / "docs/README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("examples/*/README.md"))]
SOURCE_FOLDERS = (".ci", "deploy", "examples", "libs", "loadtests", "protos", "services", "tests", "tools")
SOURCE_SUFFIXES = {"", ".py", ".proto", ".sh", ".toml", ".yaml", ".tpl", ".txt", ".html", ".js"}


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings. It numbers those that repeat."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        anchor = first = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def links(page):
    """Yields the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def resolves(file, anchor):
    if anchor and file.suffix == ".md":
        return file.is_file() and anchor in anchors(file)
    return file.exists()


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)} links to {file}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not resolves(file, anchor)
    ]
    assert not broken, "\n".join(broken)


def test_every_page_is_reachable_from_the_index():
    reached, waiting = set(), [INDEX]
    while waiting:
        page = waiting.pop()
        reached.add(page)
        waiting += [file for file, _ in links(page) if file in MANUAL and file not in reached]
    assert set(MANUAL) - reached == set()


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / ".importlinter"]
    files += [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = [
        (file, path, anchor)
        for file in files
        if file.suffix in SOURCE_SUFFIXES
        for path, anchor in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", file.read_text("utf-8", "replace"))
    ]
    assert named
    missing = [
        f"{file.relative_to(ROOT)} names {path}#{anchor}"
        for file, path, anchor in named
        if not resolves(ROOT / path, anchor)
    ]
    assert not missing, "\n".join(missing)
