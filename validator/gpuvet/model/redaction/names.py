"""Tells from a name and its value whether the value is a secret.

In machine learning, "token", "key" and "pass" are everyday words, so a name alone often does not settle it.
"""

import functools
import re
from enum import IntEnum

# Every name that `secrecy` suspects holds one of these.
HINTS = (
    *("pass", "pw", "token", "secret", "key", "auth", "cred", "pat", "sig", "session", "conn", "dsn", "jwt"),
    *("webhook", "cookie", "bearer", "sas", "hmac"),
)

_PASSWORDS = ("password", "passwords", "passwd", "passphrase", "passcode", "sshpass")
_SECRETS = (
    "secret",
    "credential",
    "credentials",
    "creds",
    "jwt",
    "hmac",
    "dsn",
    "connectionstring",
    "connstr",
)
_KEY_KINDS = (
    "access|account|admin|api|app|application|auth|client|consumer|decryption|deploy|encryption|hmac|licen[cs]e"
    "|master|private|secret|service|shared|signing|ssh|storage|subscription|wandb"
)
_LOOKUP_KEYS = (
    "backward|cache|data|dataset|first|forward|group|image|input|label|loss|metric|model|object|output|partition"
    "|prompt|public|sort|split|taint|target|text|topology"
)
_MODEL_TOKENS = (
    "bos|cls|decoder|end|eod|eos|eot|first|image|last|mask|max|min|new|next|num|pad|per|sep|special|start|stop"
    "|initializer|instance|placeholder|trigger|unexpected|unk|video"
)
# A name that ends in one of these words describes something, as PASSWORD_FILE and token_type do.
_DESCRIPTIONS = (
    "algorithm|arch|backend|branch|bucket|cache|checksum|class|commit|count|dataset|device|devices|digest|dim|dir"
    "|disabled|dtype|enabled|endpoint|env|environment|error|exception|expiration|expires|expiry|file|filename"
    "|folder|format|hash|helper|home|host|hostname|id|ids|image|index|len|length|level|limit|list|md5|method|mode"
    "|model|name|namespace|path|policy|port|precision|prefix|project|provider|ref|region|required|rev|revision"
    "|root|sha|size|sock|socket|source|stage|stdin|store|tag|task|timeout|ttl|type|uid|uri|url|user|username"
    "|uuid|version|architecture|experiment|ifname|optimizer|scheduler|script|split"
)
_FILE_TYPES = r"pem|key|jsonl?|py|sh|ya?ml|toml|txt|csv|parquet|pth?|ckpt|safetensors|gguf|onnx|so(?:\.\d+)*"
_NO_VALUE = (
    r"(?i:true|false|none|null|nil|yes|no|on|off|unset|undefined|required|enabled|disabled|str|value|optional)"
    r"|\*+|\.\.\.|<[^<>]*>?|\$\{?[A-Z_][A-Z_0-9]*\}?|\$[({].*|%s|\{\w*\}|\W{0,2}"
)


class Secrecy(IntEnum):
    NONE = 0
    POSSIBLE = 1  # `key`: only if the value is no word or name
    LIKELY = 2  # `token`: unless the value is a small number or a path
    CERTAIN = 3  # `password`


def is_secret(name: str, value: str) -> bool:
    level = secrecy(name)
    if name in ("PWD", "OLDPWD") and value.startswith("/"):
        return False
    if level is Secrecy.NONE or re.fullmatch(_NO_VALUE, value):
        return False
    if level is Secrecy.POSSIBLE:
        return looks_made_up(value)
    return level is Secrecy.CERTAIN or not (
        is_path(value) or re.fullmatch(r"-?\d{1,5}(?:\.\d+)?\w?s?", value)
    )


@functools.lru_cache(maxsize=1024)
def secrecy(name: str) -> Secrecy:
    words = _words(name)
    whole = "".join(words)
    if not words or words[0] in ("no", "has"):
        return Secrecy.NONE
    if whole.endswith(("accesskeyid", "sessionid", "secretid", "accesssignature", "webhookurl")):
        return Secrecy.LIKELY
    if describes(name):
        return Secrecy.NONE
    if whole.endswith(_PASSWORDS) or any(word.endswith(_PASSWORDS) for word in words):
        return Secrecy.CERTAIN
    if whole.endswith(_SECRETS) or re.search(rf"(?:{_KEY_KINDS})keys?(?:data|base)?$", whole):
        return Secrecy.LIKELY
    # Variables are named freely, as in TOKEN_FOR_CI. In code, the last word says what a thing is.
    return max(_of_word(words, at, name) for at in range(0 if name.isupper() else len(words) - 1, len(words)))


def _of_word(words: list[str], at: int, name: str) -> Secrecy:
    word, before = words[at], words[at - 1] if at else ""
    if word.endswith("token"):
        return Secrecy.POSSIBLE if re.fullmatch(_MODEL_TOKENS, before or word[:-5]) else Secrecy.LIKELY
    if word in _SECRETS or word.endswith("pwd") or word in ("auth", "sas"):
        return Secrecy.LIKELY
    if re.fullmatch(r"(?:db|admin|root|user)?(?:pass|pw)|pat|key|secrets|webhook|cookie|bearer", word):
        is_setting = name.isupper() or name.startswith("--") or before in ("db", "admin", "user", "github")
        return Secrecy.LIKELY if is_setting and not re.fullmatch(_LOOKUP_KEYS, before) else Secrecy.POSSIBLE
    suspect = word in ("keys", "tokens", "sig", "signature", "session") or "secret" in words
    return Secrecy.POSSIBLE if suspect else Secrecy.NONE


def describes(name: str) -> bool:
    """Whether a name says that its value is something public, as MODEL and DATA_DIR do."""
    words = _words(name)
    return bool(words and re.fullmatch(_DESCRIPTIONS, words[-1]))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"(?i:md5)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_path(value: str) -> bool:
    """Base64 can start with a slash too, but seldom goes on in lower case."""
    return bool(
        re.fullmatch(
            rf"(?:~|\.{{0,2}})/[a-z_.][a-z0-9_.-]*(?:[/:][\w./:@+-]*)?|[\w./-]+\.(?:{_FILE_TYPES})", value
        )
    )


def looks_made_up(value: str) -> bool:
    """Whether it looks random, or mixes letters and digits as a password does."""
    return looks_random(value) or bool(
        re.fullmatch(r"(?!0x)(?=.*\d)(?=.*[A-Za-z]{3})[A-Za-z0-9!#%@+-]{8,256}", value)
    )


def looks_random(value: str) -> bool:
    """Whether it has a long run in which letters, capitals and digits alternate as they do in no name."""
    if is_path(value) or "sha256:" in value:
        return False
    runs = re.findall(r"[A-Za-z0-9+/]{16,}", value[:256])
    changes = r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z][A-Z\d]|[A-Z][a-z][A-Z\d])"
    return any(len(re.findall(changes, run)) >= max(4, len(run) // 5) for run in runs)
