#!/usr/bin/env python3
"""check_output.py SOURCE PROGRAM: runs a sample and holds it to the comment that ends its source.

    // Arguments: a b c
    // Output:
    // took <n> s

`Arguments` is optional, and `Output, in any order:` sorts the lines before comparing them.
`<n>` stands for a number, `<word>` for a word, and a line of `...` for one or more lines.
"""

import re
import subprocess
import sys
from pathlib import Path

WILDCARDS = {"<n>": r"\d+(\.\d+)?", "<word>": r"\w+"}


def to_pattern(line: str) -> str:
    if line == "...":
        return r"(.*\n)+"
    pattern = re.escape(line)
    for wildcard, meaning in WILDCARDS.items():
        pattern = pattern.replace(wildcard, meaning)
    return pattern + r"\n"


def main(source: str, program: str) -> None:
    text = Path(source).read_text()
    comment = re.search(r"^// Output(, in any order)?:\n((?:// .*\n)+)\Z", text, re.MULTILINE)
    if not comment:
        sys.exit(f"{source} does not end with an '// Output:' comment")
    arguments = re.search(r"^// Arguments: (.*)", text, re.MULTILINE)

    command = [program, *(arguments[1].split() if arguments else [])]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    wanted = [line.removeprefix("// ") for line in comment[2].splitlines()]
    got = output.splitlines(keepends=True)
    if comment[1]:
        wanted.sort()
        got.sort()
    if not re.fullmatch("".join(map(to_pattern, wanted)), "".join(got)):
        sys.exit(f"{program} printed\n{output}but its source promises\n{comment[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
