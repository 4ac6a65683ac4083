"""Reads csh, whose own `-n` does not notice a block that is out of balance."""

import re

_OPENERS = {"foreach": "end", "while": "end", "switch": "endsw"}
_CLOSERS = ("end", "endif", "endsw")
_OWN_WORDS = frozenset(
    {*_OPENERS, *_CLOSERS, "if", "else", "case", "breaksw", "goto", "onintr", "repeat", "@"}
    | {"set", "unsetenv", "limit", "unlimit", "rehash", "unhash", "chdir", "nice", "glob"}
)
_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*"|`[^`]*`|(?<![$])(?<![$]\{)#.*""")


def read(text: str) -> tuple[list[tuple[int, str]], str]:
    """The syntax errors by line, and the plain commands as sh has them, on the same lines."""
    errors: list[tuple[int, str]] = []
    blocks: list[tuple[str, int]] = []
    lines = text.split("\n")
    as_sh = [""] * len(lines)
    numbered = iter(enumerate(lines, 1))
    for number, line in numbered:
        while line.endswith("\\"):
            line = f"{line[:-1]} {next(numbered, (0, ''))[1]}"
        bare = _QUOTED.sub("", line)
        if quote := re.search(r"""['"`]""", bare):
            errors.append((number, f"unmatched {quote[0]}"))
            continue
        word = re.match(r"\s*(@|\w*)", bare)[1]  # type: ignore[index]
        if word in _OPENERS:
            blocks.append((_OPENERS[word], number))
        elif word == "if" and bare.rstrip().endswith("then"):
            blocks.append(("endif", number))
        elif word in _CLOSERS:
            if blocks and blocks[-1][0] == word:
                blocks.pop()
            elif word == "end":  # csh passes over a stray `endif` or `endsw`.
                errors.append((number, "`end` without a loop"))
        if word == "setenv" and len(parts := line.split(None, 2)) == 3:
            as_sh[number - 1] = f"{parts[1]}={parts[2]}"
        elif re.match(r"\s*set\s+path\b", bare):
            as_sh[number - 1] = "PATH=$path"
        elif word not in _OWN_WORDS and not re.fullmatch(r"\s*\S+:\s*", bare):
            as_sh[number - 1] = re.sub(r"<<.*", "", line).replace(">!", ">").replace(">>&", ">>")
        if "<<" in bare and word != "@" and (end := re.search(r"<<\s*(\S+)", line)):
            for _, inside in numbered:
                if inside.strip() in (end[1], end[1].strip("'\"\\")):
                    break
    errors += [(number, f"no `{end}` closes this") for end, number in blocks if end == "end"]
    return errors, "\n".join(as_sh)
