#!/usr/bin/env python3
"""public_names.py: lists what the headers declare for programs to use.

That is namespace goro outside `detail`, with the public members of its classes and enums, those
that come from a base or an alias in `detail` included. It reads declarations and skips bodies.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Public because the language, the standard library or the runtime calls for them.
PLUMBING = {
    "": {"make_error_code", "make_error_condition"},
    "task": {"promise_type"},
    "lock_guard": {"hold"},
    "semaphore": {"request"},
    "use_task_t": {"executor"},
}
FOR_THE_RUNTIME = re.compile(r"// (The rest is for|For) the runtime\.")
NOISE = re.compile(r"//[^\n]*|/\*.*?\*/|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])'", re.DOTALL)
DIRECTIVE = re.compile(r"^#(?:\\\n|.)*", re.MULTILINE)
STARTER = re.compile(r"GORO_STARTER\(\w+, (\w+), [\w:]+\)")
CLASS = re.compile(r"\b(class|struct) (?:\w+::)*(\w+)(?: final)?(?: ?:(.*)|)$")


@dataclass
class Scope:
    members: set[str] = field(default_factory=set)
    bases: set[str] = field(default_factory=set)


def collapse(text: str, opener: str, closer: str) -> str:
    """Empties each outermost pair of brackets."""
    kept, depth = "", 0
    for letter in text:
        depth -= letter == closer and depth > 0
        kept += letter if depth == 0 else ""
        depth += letter == opener
    return kept


def declarations(code: str) -> Iterator[tuple[str, str]]:
    """Each declaration at the top level of `code`, with what it has in braces."""
    start = body = depth = 0
    for mark in re.finditer(r"[{}();]|\b(?:public|protected|private):", code):
        before, after = mark.span()
        if depth == 0 and mark[0] == "{":
            body = before
        depth += (mark[0] in "{(") - (mark[0] in "})")
        if depth == 0 and mark[0] == "}":
            yield code[start:body], code[body:before].removeprefix("{")
        elif depth == 0 and mark[0] != ")":
            yield code[start:after].removesuffix(";"), ""
        else:
            continue
        start = after


def simplified(head: str) -> str:
    head = re.sub(r"\[\[.*?\]\]|\bGORO_\w+", "", " ".join(collapse(head, "(", ")").split()))
    head = re.sub(r"\b(requires|decltype|alignas|noexcept) ?\(\)", "", head)
    return " ".join(head.replace("->", "").split())


def names_in(head: str) -> list[str]:
    """Those that a function, variable, alias or concept declares."""
    head = collapse(head, "<", ">").replace("<>", "")
    if re.search(r"\b(operator|friend|static_assert|goro_awaiter)\b|~|^,|^using [\w:]+$", head):
        return []
    if function := re.match(r"[^=(]*?([\w:]+)\(\)", head):
        return [] if "::" in function[1] else [function[1]]
    return re.findall(r"(\w+) ?(?:=[^,]*)?(?:,|$)", head)


def read(
    code: str, path: tuple[str, ...], scopes: dict[tuple[str, ...], Scope], seen: bool
) -> None:
    """Adds what `code` declares to `scopes`. `seen` says whether it starts out public."""
    for raw, body in declarations(code):
        head = simplified(raw)
        bare = re.sub(r"^template <>", "", collapse(head, "<", ">")).strip()
        names, bases = names_in(head), ""
        if head.endswith(":"):
            seen = head == "public:"
            continue
        if space := re.fullmatch(r"namespace ([\w:]+)", head):
            read(body, (*path, *space[1].split("::")), scopes, True)
            continue
        if enum := re.match(r"enum class (\w+)", head):
            names = [enum[1]]
            scopes[*path, enum[1]].members.update(names_in(simplified(body)))
        elif (record := CLASS.search(bare)) and "friend" not in bare:
            names, bases = [record[2]], head.partition(record[2])[2]
            read(body, (*path, record[2]), scopes, record[1] == "struct")
        elif alias := re.search(r"\busing \w+ = (detail::\w+)", head):
            bases = alias[1]
        for name in names:
            if seen and (name,) != path[-1:]:  # Not a constructor.
                scopes[path].members.add(name)
                scopes[*path, name].bases.update(
                    re.findall(r"(?:detail::|[ <])(\w+)\b(?!::)", bases)
                )


def public_names(include: Path) -> set[tuple[str, str]]:
    """Pairs of a class, or "" for a namespace, and a name in it."""
    scopes: dict[tuple[str, ...], Scope] = defaultdict(Scope)
    for header in include.rglob("*.hpp"):
        code = DIRECTIVE.sub("", NOISE.sub("", FOR_THE_RUNTIME.sub("private:", header.read_text())))
        read(STARTER.sub(r"void \1();", code), (), scopes, True)

    def lineage(path: tuple[str, ...]) -> set[tuple[str, ...]]:
        bases = [("goro", "detail", base) for base in scopes[path].bases - {path[-1]}]
        return {path}.union(*(lineage(base) for base in bases))

    def members(path: tuple[str, ...], owner: str) -> Iterator[tuple[str, str]]:
        if owner.endswith("_case"):  # A wait, whose members are the runtime's.
            return
        for part in lineage(path):
            for name in scopes[part].members - PLUMBING.get(part[-1] if owner else "", set()):
                yield owner, name
                yield from members((*part, name), name)

    spaces = [("goro",), ("goro", "net"), ("goro", "tls")]
    return {pair for space in spaces for pair in members(space, "")}


if __name__ == "__main__":
    for owner, name in sorted(public_names(Path(__file__).parents[2] / "include")):
        print(f"{owner}::{name}".lstrip(":"))
