"""Telling an error that happened from source code, documentation or advice that only names one."""

import re

_MARGIN = 400
_CODE_LINE = re.compile(
    r"""^(?:[\w./-]+\.\w+[:-]\d+[:-]\ ?|\d+\ |[-+>]+\ ?)?  # grep's prefix, a line number or a diff's mark
    (?: // | /\* | \#\ ?(?:define|if|include)\b | \}
      | [\#*]\ (?!Device\ \#|CUDA\ disabled  # hashcat and XMRig start lines so
          |.*(?:[Ee]rror|Exception|ERROR)(?:\ \d+)?:|.*[Ff]ailed\b.*[:(])  # a comment, not Markdown
      | (?:if|elif|else\ if|while|switch)\ ?(?:\(|.*[:{]$) | case\ .*: | except\b.*:$ | catch\ ?\(
      | (?:raise|throw|return|assert|def|let|const|static|import|grep)\ | from\ \S+\ import | with\ .*:$
      | (?:echo|printf)\ ["']
      | (?!details\ )[\w.\[\]]+(?:\ \w+)?\ [:+]?=\ (?:r?["'(\[{]|[\w.:]+[(;,]|\w+$)  # not gRPC's error
      | (?:self\.|std::|fmt\.|k?log(?:ger|ging)?\.|slog\.|warnings\.|pytest\.|re\.)[\w.]+\ ?(?:\(|<<)
      | (?:f?print\w*|_\w+|eprintln|panic|LOG\w*|TORCH_\w+|assert\w*)!?\(
      | ".*\ "$ | (?:[A-Z_]+:\ |\{)"[^:]*(?::\ [^"]*)?"[^"]*,$  # part of a string, and a row of a table
      | \|.*`.*\|.*\|$  # a row of a Markdown table
    )""",
    re.VERBOSE,
)
_CODE_BEFORE = re.compile(r"(?:[=!]=|\bcase|<<) ?[\"'(]?[\w.:]*$")
_IN_A_CALL = re.compile(r'\.(?:New|Errorf|Contains)\((?:[\w.()]+, )?"[^"]*$')
_QUALIFIED = re.compile(r"\w(?:::|\.)$")
_CODE_AFTER = re.compile(
    r"^(?:[\"']? (?:not )?in (?:str|repr|\w+\.)|\w* ?(?:[=!]=|=>|= \d+,?(?: |$))|[^;]*\);$)"
)
_ADVICE_BEFORE = re.compile(
    r"\b(?:(?:if|should) (?:you|it|the \w+) (?:\w+ )?(?:see|get|hit|encounter|receive|run|fail|report|say)"
    r"|(?:may|might|can|should) (?:also )?(?:see|get|hit|return|fail|cause|raise|report|lead|result|print)"
    r"|to (?:avoid|prevent)|errors? (?:like|such as)|in case of|(?:indicates|means) that"
    r"|(?:will return|returns) \W*$)"
    r"[^.!]{0,80}$|\\ref \S*$"
    r"|^(?:[-*] |[0-9a-f]{7,} )?(?:fix(?:e[sd])?|handle[sd]?|avoid|prevent|raise)\b"
    r"|^(?:if|when|unless) [^.,:!]{0,40}$",
    re.IGNORECASE,
)
_ADVICE_AFTER = re.compile(
    r"^\W{0,3}(?:errors? )?(?:(?:this |usually )?(?:means|indicates)|(?:is|are) (?:returned|raised|reported) "
    r"(?:if|when)|(?:may|can) (?:occur|happen))\b",
    re.IGNORECASE,
)
# A test runner's line for a test that did not fail: pytest's, unittest's, Go's or GoogleTest's.
_FINE_TEST = re.compile(
    r"::\S+ (?:PASSED|SKIPPED|XFAIL)|^SKIPPED \[|\.\.\. (?:ok$|skipped)|^--- (?:PASS|SKIP)|^\[ (?:RUN|OK) \]"
)


def is_mention(before: str, match: str, after: str) -> bool:
    """Judge a match by the rest of its line."""
    before, after, name = before[-_MARGIN:], after[:_MARGIN], " " not in match
    heading = before in ("# ", "* ") and not name and after != "."  # of an issue, or an item in its list
    return bool(
        (not heading and _CODE_LINE.match(before + match + after))
        # A qualified name is code, unless it is that of an exception or is printed with its value.
        or (name and (_CODE_BEFORE.search(before) or (_QUALIFIED.search(before) and after[:1] not in ":")))
        or _FINE_TEST.search(before + match + after)
        or _IN_A_CALL.search(before)
        or _CODE_AFTER.search(after)
        or _ADVICE_BEFORE.search(before)
        or _ADVICE_AFTER.match(after)
    )
