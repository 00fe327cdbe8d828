"""What `.importlinter` cannot say of the source's shape."""

import ast
import dataclasses
import functools
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

from ninefold.jobs.kinds import KINDS
from ninefold.protection.level import Level
from ninefold.protection.levels import LEVELS

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "libs/ninefold", *sorted(ROOT.glob("services/ninefold_*"))]
MAY_BRANCH = ROOT / "libs/ninefold/jobs", ROOT / "libs/ninefold/protection"

KIND_NAMES = {kind.name for kind in KINDS}
LEVEL_CONSTANTS = {name.upper() for name in LEVELS}
LEVEL_FLAGS = {field.name for field in dataclasses.fields(Level) if field.type is bool}


def files(pattern):
    return [path for package in PACKAGES for path in sorted(package.rglob(pattern)) if path.parent.name != "v1"]


def outside(paths):
    return [path for path in paths if not any(path.is_relative_to(folder) for folder in MAY_BRANCH)]


@functools.cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text())))


def branches(nodes):
    """The lines that read a level's flags or a job's sections, or that compare with a kind or a level."""
    for node in nodes:
        if isinstance(node, ast.Attribute):
            of_terms = ast.unparse(node.value).endswith("terms")
            if node.attr in LEVEL_FLAGS or (of_terms and node.attr in KIND_NAMES):
                yield node.lineno
        elif isinstance(node, ast.Compare | ast.MatchValue):
            for part in compared(node):
                if isinstance(part, ast.Constant) and part.value in KIND_NAMES | LEVELS.keys():
                    yield node.lineno
                if isinstance(part, ast.Name) and part.id in LEVEL_CONSTANTS:
                    yield node.lineno


def compared(node):
    for side in [node.value] if isinstance(node, ast.MatchValue) else [node.left, *node.comparators]:
        yield from side.elts if isinstance(side, ast.Tuple | ast.List | ast.Set) else [side]


@pytest.mark.parametrize(
    "line",
    [
        "job.terms.policy",
        "settings.level.one_pass",
        "protection == 'dp'",
        "'online' in report",
        "task in ('recall', 'policy')",
        "level is PLAIN",
    ],
)
def test_a_branch_is_recognised(line):
    assert list(branches(ast.walk(ast.parse(line))))


def test_only_kinds_and_levels_branch_on_a_kind_or_a_level():
    found = [f"{path.relative_to(ROOT)}:{line}" for path in outside(files("*.py")) for line in branches(nodes(path))]
    assert found == []


def test_no_template_knows_a_kind_or_a_level():
    kinds, flags = "|".join(KIND_NAMES), "|".join(LEVEL_FLAGS)
    known = re.compile(rf"""\b(?:terms|report)(?:\.|\[["']|\.get\(["'])(?:{kinds})\b|\.(?:{flags})\b""")
    assert [(path.name, found) for path in outside(files("*.html")) for found in known.findall(path.read_text())] == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in files("*.py"):
        for node in nodes(path)[0].body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those that only the type checker follows."""
    graph = grimp.build_graph(*(package.name for package in PACKAGES), cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
