"""The lock, read without the network."""

import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
lock = SimpleNamespace(**runpy.run_path(ROOT / "tools/lock.py"))


def names(*sets, torch="pypi"):
    return {pin.name for pin in lock.selected(sets, torch)}


@pytest.fixture
def checkout(tmp_path):
    for folder in ("lock", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_the_lock_meets_every_requirement_in_pyproject():
    pins = lock.pypi_pins()
    builders = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    for line in {*builders, *(line for lines in lock.declared().values() for line in lines)}:
        versions = [pin.version for pin in pins if pin.name == lock.name_of(line)]
        assert versions, f"{line} is not locked"
        assert all(version in Requirement(line).specifier for version in versions), f"{line} is locked at {versions}"


def test_every_locked_package_is_needed():
    assert names(*lock.declared()) == {pin.name for pin in lock.pypi_pins()}


def test_the_lock_holds_only_versions_and_hashes_and_names_no_host_or_path():
    pin = r"[\w.-]+==[\w.]+( ; [\w .<>=!'()]+)? \\\n(    --hash=sha256:[0-9a-f]{64}( \\)?\n)+"
    needer = r"([a-z0-9-]+|ninefold \(pyproject\.toml(:\w+)?\))"
    via = rf"    # via( {needer}\n|\n(    #   {needer}\n)+)"
    pypi, conda = ((ROOT / "lock" / name).read_text() for name in ("pypi.txt", "conda.txt"))
    assert re.sub(pin + via, "", pypi) == lock.HEADER + lock.stamp()
    assert re.sub(r"(?m)^[\w.-]+=[\w.]+=\w+\n", "", conda) == lock.HEADER
    assert sorted(path.name for path in (ROOT / "lock").iterdir()) == ["conda.txt", "pypi.txt"]


def test_conda_and_pypi_give_the_same_torch_and_numpy():
    conda = (ROOT / "lock/conda.txt").read_text()
    shared = lock.shared_with_conda(conda)
    assert {"torch", "numpy"} <= shared.keys()
    assert shared.items() <= {(pin.name, pin.version) for pin in lock.pypi_pins()}
    assert lock.conda_versions(conda)["python"].startswith(f"{lock.OLDEST_PYTHON}.")


def test_every_requirement_of_ninefold_has_a_lower_bound():
    assert [line for line in lock.declared()["full"] if ">=" not in line] == []


def test_a_set_holds_what_its_packages_need_and_no_more():
    assert {"pydantic", "pydantic-core", "botocore", "jmespath"} <= names("run")
    assert not names("run") & {"pandas", "lightkube", "pytest", "pip"}
    assert {"pytest", "hatchling"} <= names("dev")


def test_only_the_torch_of_pypi_brings_packages_for_a_gpu():
    pypi, index, conda = (names("full", "dev", torch=source) for source in ("pypi", "index", "conda"))
    assert {"torch", "triton"} <= pypi - index
    assert not [name for name in index if "nvidia" in name or "cuda" in name]
    assert "sympy" in index - conda
    assert {"jinja2", "numpy", "torch-geometric"} <= conda < index


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ('"rich>=', '"six>=1", "rich>=', True),
        ('"rich>=', '"rich>=9', True),
        ('"rich>=', '"rich[jupyter]>=', True),
        ('    "ruff",\n', "", True),
        ("line-length = ", "line-length = 1", False),
    ],
)
def test_nothing_is_installed_from_a_lock_that_is_out_of_date(checkout, old, new, refused):
    project = checkout / "pyproject.toml"
    assert old in project.read_text()
    project.write_text(project.read_text().replace(old, new))
    command = [sys.executable, checkout / "tools/lock.py", "list", "run"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode != 0, done.stdout == "", "Run `make lock`" in done.stderr) == (refused,) * 3


def test_a_conda_folder_is_kept_only_while_it_has_the_locked_packages(checkout):
    def has():
        return subprocess.run([checkout / "tools/conda.sh", "has", checkout / "python"], check=False).returncode == 0

    assert not has()
    (records := checkout / "python/conda-meta").mkdir(parents=True)
    for spec in (checkout / "lock/conda.txt").read_text().splitlines()[1:]:
        (records / f"{spec.replace('=', '-')}.json").touch()
    assert has()
    next(records.glob("pytorch-cpu-*")).rename(records / "pytorch-cpu-1.0-0.json")
    assert not has()
