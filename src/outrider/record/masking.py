"""Hides tokens and passwords in text that we store or quote."""

import re
from collections.abc import Sequence

HIDDEN = "***"

# A name is secret if it ends in one of these words: `HF_TOKEN` is, `max_tokens` is not.
_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|[-_]pass|[-_]pwd"
    r"|(?:api|access|secret|private|account|auth|license|wandb)[-_.]?key)"
)
# Tokens of a language model, and switches.
_PLAIN_NAME = (
    r"(?i)(?:\b|_)(?:pad|eos|bos|unk|sep|cls|mask|eot|eod|start|end|stop|next|last|first|new|per|to"
    r"|special|image|video|audio|patch|class|unexpected|invalid|unknown|forward|backward|no)"
    r"[-_ ](?:token|pass)$"
)
_PLAIN_VALUE = r"(?i)true|false|none|null|\*+|<.*|\[.*|\{.*|\$\{?[A-Z_]+\}?"
_VALUE = (
    r"""(?:\\?"(?P<double>[^"\\\n]+)|'(?P<single>[^'\n]+)'"""
    r"""|["']?(?P<bare>[^\s"'&]*[^\s"'`&,;)}]))"""
)
_SIGN = r"""\\?["']? ?(?:=>?|:) ?|["'], ?(?=["'])| +(?!-)"""
_NAMED = rf"(?i)(?P<name>{_SECRET_NAME})(?P<sign>{_SIGN}){_VALUE}"
_SHAPES = (
    r"(?P<kept>://[^\s:/@]{0,99}:)[^\s/]{1,300}(?=@)"
    r"|(?P<user>https?://)[\w-]{20,300}(?=@)"
    r"|(?P<scheme>(?i:authorization[\"']?[:=] ?[\"']?(?:basic|bearer|token|oauth2) "
    r"|bearer (?=\S{0,40}\d)))[\w.~+/=-]+"
    r"|(?P<query>(?i:[?&](?:sig|signature|x-amz-signature|x-goog-signature|key)=))[^\s&\"']+"
    r"|(?P<login>wandb login (?:--relogin )?)[\w-]{40,}"
    r"|(?P<pem>-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+"
    r"|(?<![\w-])(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?=[\w-]{0,60}\d)[\w-]{20,}|xox[abeprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}"
    r"|ya29\.[\w.-]{20,}|dapi[0-9a-f]{32}|nvapi-[\w-]{30,}|pypi-AgE[\w-]{30,}|wandb_v1_\w{30,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*|v2/\w{5}-gj3su-\w{15}/\w{30,})"
)


def mask(text: str) -> str:
    """Replace each secret by `***`, and leave the rest as it is."""
    text = re.sub(
        _SHAPES, lambda found: (found[found.lastgroup] if found.lastgroup else "") + HIDDEN, text
    )
    pieces, done, at = [], 0, 0
    named = re.compile(_NAMED)
    while found := named.search(text, at):
        at = found.end("name")
        if _is_secret(text[max(0, found.start() - 60) : at], found["sign"], found):
            start, at = found.span(found.lastgroup or 0)
            pieces += [text[done:start], HIDDEN]
            done = at
    return "".join(pieces) + text[done:]


def _is_secret(name: str, sign: str, found: re.Match[str]) -> bool:
    value = found[found.lastgroup or 0]
    if re.search(_PLAIN_NAME, name) or re.fullmatch(_PLAIN_VALUE, value):
        return False
    if not sign.strip() or "," in sign:  # Only after a flag: `--token abc`, `'--token', 'abc'`.
        return bool(re.search(r"(?<![\w-])--?[\w.-]+$", name))
    # In "failed to get token: connection refused" the word is part of a sentence.
    in_sentence = sign == ": " and re.search(r"(?i)\w (?:token|credentials?|secret)$", name)
    return not (in_sentence and value.isalpha() and len(value) < 16)


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    """Mask a command line, where a secret can be the argument after its flag."""
    masked = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        flag, equals, _ = argument.partition("=")
        if before.startswith("-") and _names_secret(before) and not argument.startswith("--"):
            masked.append(HIDDEN)
        elif equals and _names_secret(flag) and mask(argument) != argument:
            masked.append(f"{flag}={HIDDEN}")
        else:
            masked.append(mask(argument))
    return masked


def _names_secret(word: str) -> bool:
    return bool(re.fullmatch(rf"(?i)[\w.-]*{_SECRET_NAME}", word)) and not re.search(
        _PLAIN_NAME, word
    )
