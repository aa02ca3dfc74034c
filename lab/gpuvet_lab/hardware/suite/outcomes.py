"""How a step ends, other than by returning what it saw."""


class Failed(Exception):
    """gpuvet and the machine disagree, or a command hung or crashed."""


class Skipped(Exception):
    """This machine cannot run the step, for the reason given."""


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise Failed(f"{what} is {got!r}, not {wanted!r}.")
