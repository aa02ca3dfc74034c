"""Parses POSIX's shell grammar, and the additions of bash that entrypoint scripts use."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuvet.collect.files.shell.syntax import (
    Block,
    Case,
    Function,
    If,
    Loop,
    Node,
    Not,
    Parameter,
    Part,
    Simple,
    Subshells,
    Substitution,
    Text,
    Word,
)

DEEPEST = 24  # commands and expansions inside one another
_END = r"(?=[\s;&|()<>]|\Z)"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_CLOSER = re.compile(rf"(?:then|elif|else|fi|do|done|esac|\}}){_END}|\)|;;|;&|\Z")
_REDIRECTION = r"(?:&>>?|\d*(?:<<<|<<-?|<[&>]?|>[>&|]?))(?!\()"
_BARE, _IN_QUOTES, _IN_BRACES = r"[^ \t\n;&|()<>'\"\\$`]+", r'[^"\\$`]+', r"[^}'\"\\$`]+"
_NAME = r"[A-Za-z_]\w*"
_UNKNOWN = Parameter("")


class BadSyntax(Exception):
    """The script is wrong, or uses syntax that this parser lacks. The message is the line's number."""


def parse(text: str) -> Node:
    return _Parser(text).script()


class _Parser:
    def __init__(self, text: str, depth: int = 0) -> None:
        self._text, self._at, self._depth = text, 0, depth
        self._here_documents: list[str] = []  # the delimiters of those that start on the next line

    def script(self) -> Node:
        body = self._block()
        self._expect(r"\Z")
        return body

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if found := re.compile(pattern).match(self._text, self._at):
            self._at = found.end()
        return found

    def _token(self, pattern: str) -> re.Match[str] | None:
        self._take(_BLANKS)
        return self._take(pattern)

    def _keyword(self, word: str) -> bool:
        return self._token(word + _END) is not None

    def _error(self) -> BadSyntax:
        return BadSyntax(self._text.count("\n", 0, self._at) + 1)

    def _expect(self, pattern: str) -> re.Match[str]:
        if not (found := self._token(pattern)):
            raise self._error()
        return found

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST:
            raise self._error()
        yield
        self._depth -= 1

    def _newlines(self) -> None:
        while self._token("\n"):
            while self._here_documents:
                delimiter = re.escape(self._here_documents.pop(0))
                self._take(rf"(?s:.*?)(?:(?<=\n)\t*{delimiter}(?:\n|\Z)|\Z)")

    def _block(self, closer: str = "") -> Node:
        commands: list[Node] = []
        with self._nested():
            self._newlines()
            while not _CLOSER.match(self._text, self._at):
                command = self._and_or()
                commands.append(Subshells((command,)) if self._token("&") else command)
                self._token(";(?![;&])")
                self._newlines()
        if closer:
            self._expect(closer)
        return Block(tuple(commands))

    def _and_or(self) -> Node:
        left = self._pipeline()
        while operator := self._token(r"&&|\|\|"):
            self._newlines()
            right = self._pipeline()
            left = If(left, right, None) if operator[0] == "&&" else If(left, None, right)
        return left

    def _pipeline(self) -> Node:
        negated, commands = self._keyword("!"), [self._command()]
        while self._token(r"\|(?!\|)&?"):
            self._newlines()
            commands.append(self._command())
        whole = Subshells(tuple(commands)) if commands[1:] else commands[0]
        return Not(whole) if negated else whole

    def _command(self) -> Node:
        if named := self._token(r"function[ \t]+([\w:.-]+)(?:[ \t]*\(\))?|([\w:.-]+)[ \t]*\([ \t]*\)"):
            self._newlines()
            with self._nested():
                return Function(named[1] or named[2], self._command())
        compounds: dict[str, Callable[[], Node]] = {
            f"if{_END}": self._if,
            f"case{_END}": self._case,
            f"for{_END}": self._for,
            f"while{_END}": lambda: Loop(self._block("do"), self._block("done")),
            f"until{_END}": lambda: Loop(Not(self._block("do")), self._block("done")),
            rf"\{{{_END}": lambda: self._block(r"\}"),
            rf"\[\[{_END}": self._double_brackets,
            r"(?=\(\()": self._arithmetic,
            r"\(": lambda: Subshells((self._block(r"\)"),)),
        }
        for opener, rest in compounds.items():
            if self._take(opener):
                command, targets = rest(), tuple(iter(self._redirection, None))
                return Block((Simple((), targets), command)) if targets else command
        return self._simple()

    def _simple(self) -> Node:
        words, targets = [], []
        while True:
            if target := self._redirection():
                targets.append(target)
            elif word := self._word():
                words.append(word)
            elif words or targets:
                return Simple(tuple(words), tuple(targets))
            else:
                raise self._error()

    def _redirection(self) -> Word | None:
        if not (operator := self._token(_REDIRECTION)):
            return None
        target = self._required_word()
        if operator[0].lstrip("0123456789") in ("<<", "<<-"):
            self._here_documents.append("".join(part.text for part in target if isinstance(part, Text)))
        return target

    def _if(self) -> Node:
        condition, then = self._block("then"), self._block()
        if self._keyword("elif"):
            with self._nested():
                return If(condition, then, self._if())
        otherwise = self._block() if self._keyword("else") else Block()
        self._expect("fi")
        return If(condition, then, otherwise)

    def _case(self) -> Node:
        subject, arms = self._required_word(), []
        self._newlines()
        self._expect("in")
        self._newlines()
        while not self._keyword("esac"):
            self._token(r"\(")
            patterns = [self._required_word()]
            while self._token(r"\|"):
                patterns.append(self._required_word())
            self._expect(r"\)")
            arms.append((tuple(patterns), self._block(";;(?!&)|(?=esac)")))
            self._newlines()
        return Case(subject, tuple(arms))

    def _for(self) -> Node:
        variable = self._token(_NAME)
        if not variable:
            self._arithmetic()
        while self._token(rf"(?!do{_END})") and self._word():
            pass
        self._token(";")
        self._newlines()
        self._expect("do")
        return Loop(None, self._block("done"), variable[0] if variable else "")

    def _double_brackets(self) -> Node:
        words: list[Word] = [(Text("[["),)]
        while not self._keyword(r"\]\]"):
            operator = self._token(r"&&|\|\||[()<>|\n]")
            words.append((Text(operator[0]),) if operator else self._required_word())
        return Simple(tuple(words))

    def _arithmetic(self) -> Node:
        return Simple(((Text("let"),), (Text(self._parenthesized(), quoted=True),)))

    def _parenthesized(self) -> str:
        start, depth = self._expect(r"\(").start(), 1
        while depth:
            if not (found := self._take(r"[^()]*([()])")):
                raise self._error()
            depth += 1 if found[1] == "(" else -1
        return self._text[start : self._at]

    def _required_word(self) -> Word:
        if not (word := self._word()):
            raise self._error()
        return word

    def _word(self) -> Word:
        self._take(_BLANKS)
        if self._take(r"[<>]\("):
            self._block(r"\)")
            return (_UNKNOWN,)
        if array := self._take(rf"({_NAME}\+?=)\("):
            with self._nested():
                self._newlines()
                while self._word():
                    self._newlines()
            self._expect(r"\)")
            return Text(array[1]), _UNKNOWN
        return self._parts(_BARE, quoted=False)

    def _parts(self, plain: str, *, quoted: bool) -> Word:
        parts: list[Part] = []
        while True:
            if found := self._take(plain):
                parts.append(Text(found[0], quoted))
            elif found := self._take(r"(?s)\\(.?)"):
                kept = quoted and found[1] not in '$`"\\}'
                parts += [] if found[1] == "\n" else [Text(found[0] if kept else found[1], quoted=True)]
            elif self._text.startswith(("$", "`"), self._at):
                with self._nested():
                    parts.append(self._expansion(quoted=quoted))
            elif plain != _IN_QUOTES and (found := self._take("'([^']*)'")):
                parts.append(Text(found[0] if quoted else found[1], quoted=True))
            elif plain != _IN_QUOTES and self._take('"'):
                parts += self._parts(_IN_QUOTES, quoted=True) or [Text("", quoted=True)]
                self._expect('"')
            else:
                return tuple(parts)

    def _expansion(self, *, quoted: bool) -> Part:
        if found := self._take(r"(?s)`((?:[^`\\]|\\.)*)`"):
            return Substitution(_Parser(re.sub(r"\\([$`\\])", r"\1", found[1]), self._depth).script(), quoted)
        if not self._take(r"\$"):
            raise self._error()
        if self._text.startswith("((", self._at):
            self._parenthesized()
            return _UNKNOWN
        if self._take(r"\("):
            return Substitution(self._block(r"\)"), quoted)
        if found := self._take(
            rf"\{{({_NAME}|\d{{1,3}}|[@*#?$!-])?(?:(?<=BASH_SOURCE)\[0\])?(:?[-=+?]|##?|%%?)?"
        ):
            word = self._parts(_IN_BRACES, quoted=quoted and found[2] not in ("#", "##", "%", "%%"))
            self._expect(r"\}")
            if word[:1] and not found[2] and isinstance(word[0], Text) and word[0].text.startswith(":"):
                return Parameter(found[1] or "", quoted, ":", word)  # a slice
            return (
                Parameter(found[1] or "", quoted, found[2] or "", word) if found[2] or not word else _UNKNOWN
            )
        if found := self._take(rf"{_NAME}|[\d@*#?$!-]"):
            return Parameter(found[0], quoted)
        return _UNKNOWN if not quoted and self._take(r"(?s)'(?:[^'\\]|\\.)*'") else Text("$", quoted)
