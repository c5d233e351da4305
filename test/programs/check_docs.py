#!/usr/bin/env python3
"""check_docs.py links|names|examples [COMPILER...]: checks the manual, from the top of the tree.

links: each relative link leads to a file, and to a heading if it names one.
names: each public name is in docs/reference, and a member is on a page that names its class.
examples: every C++ block compiles. What a block takes as given is declared in docs_givens.inc.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from check_compile import FLAGS, package_flags
from public_names import public_names

PAGES = sorted([*Path().glob("*.md"), *Path("docs").rglob("*.md"), Path("bench/README.md")])
GIVENS = Path(__file__).with_name("docs_givens.inc")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^#include .*", re.MULTILINE)
# What cannot go inside a function: a function, on one line or up to its closing brace.
FUNCTION = re.compile(
    r"^[\w:<>, *&]+ \w+\([^;{]*\) (?:try )?\{(?:.*\}$|(?s:.*?)^\}$)", re.MULTILINE
)
# An example may leave a name unused, and GCC takes a file that `#line` names for a header.
EXCUSED = [
    "unused-variable",
    "unused-but-set-variable",
    "unused-parameter",
    "subobject-linkage",
    "unknown-warning-option",
]


def prose_of(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links() -> Iterator[str]:
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?://)([^)]*)\)", re.sub(r"`.*?`", "", prose_of(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield f"{page}: {link!r} leads nowhere"


def missing_names() -> Iterator[str]:
    pages = [
        set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose_of(page)))))
        for page in Path("docs/reference").glob("*.md")
    ]
    for owner, name in sorted(public_names(Path("include"))):
        if not any(name in words and (not owner or owner in words) for words in pages):
            yield f"docs/reference lacks {owner}{'::' if owner else ''}{name}"


def as_source(page: Path, block: re.Match[str]) -> str:
    """A block's functions go in a namespace, and its statements in a task after them."""
    first_line = block.string.count("\n", 0, block.start(2)) + 1
    code = INCLUDE.sub("", block[2])

    def place(offset: int) -> str:
        line = first_line + code.count("\n", 0, offset)
        return f'\n#line {line} "{page}"\n'

    functions = "".join(place(found.start()) + found[0] for found in FUNCTION.finditer(code))
    statements = FUNCTION.sub(lambda found: "\n" * found[0].count("\n"), code)
    name = re.sub(r"\W", "_", page.stem.lower())
    return (
        f"namespace {name}_page::line_{first_line} {{{functions}\n"
        f"goro::task<> statements() {{{place(0)}{statements}co_return;\n}}\n}}\n"
    )


def refused_examples(compiler: tuple[str, ...]) -> Iterator[str]:
    blocks = [(p, b) for p in PAGES for b in BLOCK.finditer(p.read_text()) if b[1] == "cpp"]
    includes = [f'#include "{GIVENS}"', *(i for _, b in blocks for i in INCLUDE.findall(b[2]))]
    source = "\n".join([*includes, *(as_source(page, block) for page, block in blocks)])
    command = [*compiler, *FLAGS, *(f"-Wno-{warning}" for warning in EXCUSED)]
    command += [*package_flags("--cflags"), "-fsyntax-only", "-xc++", "-"]
    if not blocks or subprocess.run(command, input=source, text=True).returncode != 0:
        yield f"the {len(blocks)} examples do not compile"


def main(check: str, *compiler: str) -> None:
    checks = {
        "links": broken_links(),
        "names": missing_names(),
        "examples": refused_examples(compiler or ("c++",)),
    }
    if faults := list(checks[check]):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
