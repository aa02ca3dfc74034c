"""Secrets that their own form gives away, or the URL, header or command in which they stand."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpuvet.model.redaction.names import describes, looks_random


class _Shape(NamedTuple):
    hints: tuple[str, ...]  # the pattern is tried only on a text that has one of these, in any case
    pattern: str  # its last group is the secret
    confirm: Callable[[re.Match[str]], object] = bool


def _is_mixed(found: re.Match[str]) -> bool:
    """Unlike a name or a digest, it has both capitals and small letters, and digits or a sign of Base64."""
    return all(re.search(kind, found[1]) for kind in ("[a-z]", "[A-Z]", r"[\d+=]"))


_START = r"(?:(?<![A-Za-z0-9])|(?<=\\n)|(?<=%3D)|(?<=%20))"
_ALPHANUMERIC = (
    *("hf_", "api_org_"),  # Hugging Face
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_"),  # GitHub
    *("sk_live_", "sk_test_", "rk_live_", "whsec_"),  # Stripe
    *(
        "npm_",
        "gsk_",
        "r8_",
        "rpa_",
        "dop_v1_",
        "shpat_",
    ),  # npm, Groq, Replicate, RunPod, DigitalOcean, Shopify
)
_URL_SAFE = (
    *("github_pat_", "glpat-", "glrt-", "gldt-", "glcbt-", "glptt-", "dckr_pat_", "dckr_oat_", "pypi-AgE"),
    *("nvapi-", "wandb_v1_", "lsv2_", "AIza", "ya29.", "GOCSPX-", "hvs.", "tskey-", "AGE-SECRET-KEY-"),
    *("xoxb-", "xoxp-", "xoxa-", "xoxs-", "xoxr-", "xapp-", "sk-ant-", "sk-proj-"),
)
_ALSO_IN_NAMES = ("sk-", "xai-", "pplx-", "dapi", "SG.")
_PRIVATE = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_NOT_A_DIGEST = r"(?!sha(?:256|512)[:.])"
_QUOTE = r"""(?:\\{0,7}["'])?"""
_TO_VALUE = rf"{_QUOTE}\]?(?: ?[:=]|(?<=[\"']),)[ \t]{{0,40}}(?:[\[b](?=[\"']))?{_QUOTE}"
_WORD = r"""[^\s\0"'\\]"""
_PARAMETER = r"""[\w.-]{1,80}+=(?:"[^"\n\0]{0,2000}+"(?!\w)|[^\s\0"'\\,;]*+)"""
_GAP = r"""(?:[ \0]|["'], ?(?=["']))"""  # between arguments, as a shell, gpuvet or Python's repr puts it
_ARGUMENT = (
    r"""(?:"([^"\n\0]{1,256}+)"|'([^'\n\0]{1,256}+)'|(?<=\0)([^\0-][^\0]*+)|([^\s\0"'$-][^\s\0"']*+))"""
)


def _prefixed(
    prefixes: tuple[str, ...], rest: str, confirm: Callable[[re.Match[str]], object] = bool
) -> _Shape:
    pattern = rf"{_START}((?:{'|'.join(map(re.escape, prefixes))}){rest})"
    return _Shape(tuple(map(str.lower, prefixes)), pattern, confirm)


def _option(commands: tuple[str, ...], option: str) -> _Shape:
    """An option that takes a password in these commands, and something else in others."""
    return _Shape(
        commands, rf"\b(?:{'|'.join(commands)})(?=[ \0\"'])[^\n;|&]{{0,200}}?[ \0\"']{option}{_ARGUMENT}"
    )


_SHAPES = (
    _prefixed(_ALPHANUMERIC, r"[A-Za-z0-9]{20,}+"),
    _prefixed(_URL_SAFE, r"[\w-]{16,}+(?:\.[\w-]++)*+"),
    _prefixed(_ALSO_IN_NAMES, r"[\w-]{20,}+(?:\.[\w-]{20,}+)?", lambda found: looks_random(found[1])),
    _prefixed(("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),
    _prefixed(("eyJ",), r"[\w+/=-]{14,}+(?:\.[\w=-]++)*+"),  # JSON in Base64: a JWT, or a registry's login
    _prefixed(("LS0tLS1CRUdJTi",), r"[\w+/=]++"),  # PEM in Base64, as in a kubeconfig
    # A private key: whole, without its start, and one line of it.
    _Shape(("private key",), rf"-----BEGIN{_PRIVATE}\s?((?:[^-\0]|-(?!----)){{1,16000}}?)(?=\s?-----END)"),
    _Shape(("private key",), rf"-----BEGIN{_PRIVATE}((?:(?:\s|\\{{1,4}}[nr]){{0,20}}+[\w+/=]{{16,}}+)++)"),
    _Shape(
        ("private key",), rf"(?<![\w+/=])([\w+/=]{{1,76}}+)(?:\s|\\{{1,4}}[nr]){{1,20}}+-----END{_PRIVATE}"
    ),
    _Shape(("",), r"(?m)^(?:\| )?(?!/\w+/)([A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?)\r?$", _is_mixed),
    # A URL's user and password, which may hold a stray @ or /, or be cut short.
    _Shape(("://",), rf"""://(?!git@)([^\s\0/"]{{1,4096}})@{_NOT_A_DIGEST}"""),
    _Shape(("://",), rf"""://([\w.%-]{{0,80}}+:(?!\d{{1,5}}[/?,])[^\s\0"@]{{1,256}}+)@{_NOT_A_DIGEST}"""),
    _Shape(("://",), r"""://[\w.%-]{1,80}+:(?!\d{1,5}\b)([^\s\0"@/]{1,256}?)(?:\.\.\.|\u2026)"""),
    _Shape(
        ("@",),
        r"(?<![\w.:/@-])(?!mailto:)[A-Za-z_][\w.-]{0,63}+:([^\s\0:@/\"']{3,128}+)"
        rf"@{_NOT_A_DIGEST}(?:[A-Za-z(]|\d{{1,3}}(?:\.\d{{1,3}}){{3}})",
    ),
    _Shape(
        ("hooks", "/webhook", "telegram"),
        r"(?:hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/|office\.com/webhook\w{0,4}/"
        r"|api\.telegram\.org/bot)([\w/@:-]++)",
    ),
    _Shape(
        (":\\/", "%2f%2f"), r"(?i)(?::\\/\\/|%3A%2F%2F)([\w.%:+=!~-]{1,256}?)(?:@|%40(?![\w.%-]{1,80}%40))"
    ),
    _Shape(("jdbc:oracle",), r"jdbc:oracle:\w{1,8}:\w{1,80}/([^\s\0@]{1,128}+)@"),
    _Shape(("conda",), r"(?:conda|prefix\.dev)[\w.]{0,20}/t/([\w-]{8,}+)/"),
    _Shape(("code=",), r"[?&]code=([\w%./=-]{16,}+)"),
    # Headers.
    _Shape(
        ("authorization",),
        rf"(?i)authorization{_TO_VALUE}(?:(?:bearer|basic|token|digest|negotiate|ntlm|oauth|api-?key|key|bot|ssws"
        rf"|sharedkey|aws[\w-]{{0,20}})(?: |%20))?+(?-i:(?![a-z]{{1,14}}(?::| [a-z])|None\b|\$))"
        rf"({_PARAMETER}(?:, ?{_PARAMETER})++|(?:[A-Z][\w-]{{1,20}} (?=[\w+/=.-]{{16}}))?{_WORD}++)",
    ),
    _Shape(
        ("cookie",), rf"(?i)cookies?{_TO_VALUE}(\{{[^}}\n\0]{{1,2000}}+\}}|{_PARAMETER}(?:; ?{_PARAMETER})*+)"
    ),
    _Shape(("bearer ",), r"\b[Bb]earer (?![a-z-]{1,14}\b|realm=)([\w+/=~-][\w.+/=~-]{7,}+)"),
    _Shape(("basic ",), r"\bBasic ([A-Za-z0-9+/]{12,}+={0,2})", _is_mixed),
    # Commands.
    _option(("login", "sshpass", "mongo", "mongosh"), rf"-p(?:{_GAP}|=)?"),
    _option(("mysql", "mysqldump", "mysqladmin", "mariadb"), "-p"),
    _option(("redis-cli",), rf"-a{_GAP}"),
    _option(("curl",), rf"(?:-[sSfLk]{{0,4}}[uUb]{_GAP}?|--(?:user|proxy-user|cookie)(?:{_GAP}|=))"),
    _Shape(
        ("login",), rf"\bwandb{_QUOTE}{_GAP}{_QUOTE}login(?:[ \0]--\w{{1,20}})?{_GAP}{_QUOTE}([\w-]{{20,}}+)"
    ),
    _Shape(
        ("-u",),
        rf"(?<![\w-])(?:-u|--user)(?:{_GAP}|=){_QUOTE}[\w.@-]{{1,80}}+:(?![\d$]|[a-z]++(?!{_WORD}))({_WORD}++)",
    ),
    _Shape(("pass:",), rf"-pass(?:in|out)?{_GAP}pass:({_WORD}++)"),  # openssl
    _Shape(
        ("--password-stdin",), rf"\b(?:echo(?: -n)?|printf) {_ARGUMENT} ?\|[^\n|]{{1,200}}--password-stdin"
    ),
    _Shape(("machine ",), r"\blogin \S{1,100}+\s{1,20}password (\S++)"),  # .netrc
    # A variable whose name tells nothing.
    _Shape(
        ("=",),
        rf"(?<![\w.-])([A-Z][A-Z0-9_]{{1,80}}+)={_QUOTE}([\w+/=-]{{20,}}+)(?![.:@])",
        lambda found: not describes(found[1]) and looks_random(found[2]),
    ),
)


def spans(text: str, lowered: str) -> Iterator[tuple[int, int]]:
    for hints, pattern, confirm in _SHAPES:
        if any(map(lowered.__contains__, hints)):
            yield from (
                found.span(found.lastindex or 0) for found in re.finditer(pattern, text) if confirm(found)
            )
