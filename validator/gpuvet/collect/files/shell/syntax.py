"""The parts of a shell script, as the parser gives them."""

from dataclasses import dataclass


class CannotFollow(Exception):
    """What a command starts cannot be told from its files. The message says why, as a clause."""


@dataclass(frozen=True)
class Text:
    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Parameter:
    """`$name`, or `${name OPERATOR word}`. An empty name stands for a value that we do not work out."""

    name: str
    quoted: bool = False
    operator: str = ""
    word: "Word" = ()


@dataclass(frozen=True)
class Substitution:
    body: "Node"
    quoted: bool = False


Part = Text | Parameter | Substitution
Word = tuple[Part, ...]


@dataclass(frozen=True)
class Simple:
    words: tuple[Word, ...]
    redirections: tuple[Word, ...] = ()  # their targets


@dataclass(frozen=True)
class Block:
    commands: tuple["Node", ...] = ()


@dataclass(frozen=True)
class Subshells:
    """Commands that cannot change the shell that starts them: `( a )`, `a &` or `a | b`."""

    commands: tuple["Node", ...]


@dataclass(frozen=True)
class If:
    """Also `a && b` and `a || b`, whose missing branch is None and keeps the condition's status."""

    condition: "Node"
    then: "Node | None"
    otherwise: "Node | None"


@dataclass(frozen=True)
class Not:
    command: "Node"


@dataclass(frozen=True)
class Case:
    subject: Word
    arms: tuple[tuple[tuple[Word, ...], "Node"], ...]


@dataclass(frozen=True)
class Loop:
    condition: "Node | None"  # None in a `for`
    body: "Node"
    variable: str = ""


@dataclass(frozen=True)
class Function:
    name: str
    body: "Node"


Node = Simple | Block | Subshells | If | Not | Case | Loop | Function
