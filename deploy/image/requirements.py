"""Prints what the image `slim` or `full` needs, a requirement a line, from ./pyproject.toml."""

import re
import sys
import tomllib
from pathlib import Path

ONLY_FOR_TRAINING = {"torch", "faiss-cpu", "tenseal"}


def requirements(project, image):
    def expanded(lines):
        for line in lines:
            if own := re.fullmatch(r"ninefold\[(.*)\]", line):
                for extra in own[1].split(","):
                    yield from expanded(project["optional-dependencies"][extra.strip()])
            else:
                yield line

    extra, left_out = {"slim": ("kubernetes", ONLY_FOR_TRAINING), "full": ("all", set())}[image]
    lines = expanded([*project["dependencies"], f"ninefold[{extra}]"])
    return [line for line in lines if re.match(r"[\w.-]+", line)[0] not in left_out]


if __name__ == "__main__":
    print(*requirements(tomllib.loads(Path("pyproject.toml").read_text())["project"], sys.argv[1]), sep="\n")
