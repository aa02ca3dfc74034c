"""Secrets that follow their name: in options, variables, queries, JSON, YAML, XML and prose."""

import re
from collections.abc import Iterator

from gpuvet.model.redaction.names import HINTS, Secrecy, is_secret, looks_made_up, looks_random, secrecy

BETWEEN_ARGUMENTS = "\0"
_IN_A_QUERY = ("key", "sig", "signature")
_JUDGED = 256  # characters of a value; judging all of each would take quadratic time

_NAME = rf"(?a)(?<![\w.-])(?=[\w.-]{{0,80}}?(?i:{'|'.join(HINTS)}))[\w.-]{{2,100}}+(?![\w.-])"
_QUOTE = r"""\\{0,7}["']"""
_SEPARATOR = (
    rf"(?P<listed>(?:{_QUOTE})?,?\s{{1,40}}(?:{_QUOTE})?value(?:{_QUOTE})?: ?"
    rf"|{_QUOTE},{_QUOTE}value{_QUOTE}:)"
    rf"|(?:{_QUOTE}\]?)?(?:(?P<equals>=(?!=)>?| {{1,40}}(?:=>|:?=) {{1,40}}|%3[Dd])"
    r"|(?P<colon> {0,40}:(?!:)[ \t]{0,40}))"
    rf"|(?P<item>{_QUOTE}, ?(?={_QUOTE})|\0)"
    r"|(?P<tag>>(?=[^<\n]{1,256}</))"
    r"|(?P<space>(?: is| was)?[ \t]{1,40}(?:\\\n[ \t]{0,40})?)"
)
# A value ends at a space, at a closing quote, or where the next parameter starts.
_BARE = r"""(?:[^\s\0"'\\&;,]|["'](?=\w)|\\(?![nr"'\\]|u0026)|[&;,](?! ?[\w.-]{1,40}[=:]|amp;|[\s"'&]))*+"""
_QUOTED = (
    r"""[bru]?(?:"((?:[^"\\\n\0]|\\.)*+)|'((?:[^'\\\n\0]|\\.)*+)"""
    r"""|\\{1,7}["']((?:[^\\\n\0]|\\++(?!["']))*+))"""
    rf"""|[\[(](?={_QUOTE})([^\])\n\0]*+)|\{{(?![\s"'\\])([^}}\n\0]*+)(?=\}};)"""
)
_BLOCK = r"[|>][-+]?\r?\n(?P<indent>[ \t]++)(\S[^\n]*+(?:\n(?P=indent)[^\n]*+)*+)"  # of YAML
# As a traceback shows it.
_CODE = (
    r"(?:self|args|os|cfg|config|settings|opts?)\.[\w.]+(?:[(\[].*)?"
    r"|[a-z_.]+[(\[](?:[a-z_.]*[)\],]*|b?[\"'].*)|[{\[(].?"
)


def spans(text: str, lowered: str) -> Iterator[tuple[int, int]]:
    if not any(hint in lowered for hint in HINTS):
        return
    done = 0
    for name in re.finditer(_NAME, text):
        if name.start() < done or secrecy(name[0]) is Secrecy.NONE:
            continue
        separator = re.compile(_SEPARATOR).match(text, name.end())
        if separator and _holds_secret(text, name, separator):
            start, done = _value(text, name, separator, len(text))
            yield start, done


def _value(text: str, name: re.Match[str], separator: re.Match[str], limit: int) -> tuple[int, int]:
    start = separator.end()
    if _fills_argument(text, name, separator):
        pattern = r"([^\0]*+)"
    elif separator["tag"]:
        pattern = r"([^<]*+)"
    elif separator["colon"] and secrecy(name[0]) is Secrecy.CERTAIN and _starts_line(text, name.start()):
        pattern = rf"{_QUOTED}|{_BLOCK}|((?:[^\s\0]| (?![ #]|\S{{1,40}}[:=]))*+)"
    else:
        pattern = rf"{_QUOTED}|{_BLOCK}"
    if (found := re.compile(pattern).match(text, start, limit)) and found.lastindex:
        return found.span(found.lastindex)
    bare = re.compile(_BARE).match(text, start, limit)
    value = bare[0] if bare else ""
    if value.startswith(("[removed]", "[$")):
        return start, start + value.find("]") + 1
    return start, start + len(value.rstrip(",;.:)]}`"))


def _fills_argument(text: str, name: re.Match[str], separator: re.Match[str]) -> bool:
    if separator[0] == BETWEEN_ARGUMENTS:
        return True
    before = text[max(0, name.start() - 6) : name.start()]
    is_script = re.search(r"\0-[a-z]{0,2}c\0$", before)
    return separator[0] == "=" and before.endswith(BETWEEN_ARGUMENTS) and not is_script


def _starts_line(text: str, at: int) -> bool:
    return not text[max(0, at - 40) : at].rpartition("\n")[2].strip(" \t-")


def _holds_secret(text: str, found: re.Match[str], separator: re.Match[str]) -> bool:
    start, end = _value(text, found, separator, separator.end() + _JUDGED)
    name, value = found[0], text[start:end]
    before = text[max(0, found.start() - 2) : found.start()]
    if before.endswith(("?", "&")) and separator["equals"]:
        return len(value) > 2 and (name.lower().endswith(_IN_A_QUERY) or is_secret(name, value))
    quoted = start > separator.end()
    if not is_secret(name, value) or (not quoted and (value == name or re.fullmatch(_CODE, value))):
        return False
    if name.startswith("-"):
        return bool(separator["equals"]) or not (value.startswith("--") or _is_prose(text, separator, end))
    if separator["space"] or separator["item"]:
        return _stands_out(name, value)
    if before.endswith("/") and separator["colon"]:  # a path, an image's tag, or "ms/token: 12"
        return looks_random(value)
    if separator["colon"] and separator[0].lstrip().startswith(":") and not quoted:
        return _is_setting(text, found, value, end)
    return True


def _is_prose(text: str, separator: re.Match[str], end: int) -> bool:
    """As in "the --token option is required", or a usage message's "--token TOKEN"."""
    words = (
        r"-\w|TOKEN|PASSWORD|[A-Z_]*(?:KEY|_TOKEN|SECRET)|is|or|and|to|must|was|option|flag|argument|required"
    )
    return bool(separator["colon"] or re.fullmatch(words, text[separator.end() : end]))


def _stands_out(name: str, value: str) -> bool:
    """With only a space between them, the next word is most often just the rest of a sentence."""
    if name.lower() in ("secret", "secrets"):  # Kubernetes goes on with the Secret's name
        return looks_random(value)
    return looks_made_up(value) or (
        secrecy(name) is Secrecy.CERTAIN and bool(re.fullmatch(r"[^\W\d]{3}\S*\d\S*", value))
    )


def _is_setting(text: str, name: re.Match[str], value: str, end: int) -> bool:
    """Tell `token: abc` from a chain of errors, as in "cannot fetch token: unexpected status"."""
    if not re.fullmatch(r"[A-Za-z][a-z]{0,14}", value):
        return not value.startswith(("http://", "https://"))
    is_key = _starts_line(text, name.start()) or not name[0].isalpha()
    if secrecy(name[0]) is Secrecy.CERTAIN and is_key:
        return True
    goes_on = re.fullmatch(r":.?| [^\W\d]", text[end : end + 2])
    return not goes_on and (is_key or secrecy(name[0]) is Secrecy.CERTAIN)
