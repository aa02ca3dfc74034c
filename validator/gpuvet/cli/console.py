"""Prints a heading with indented lines. No text is ever read as markup or as an escape sequence."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gpuvet.model.text import plain

# For each state: its symbol, the symbol where the output is not Unicode, and its colour.
_STYLES = {
    "passed": ("✓", "+", "green"),
    "failed": ("✗", "x", "red"),
    "unknown": ("?", "?", "yellow"),
    "warning": ("!", "!", "yellow"),
    "info": ("i", "i", "cyan"),
}


def print_block(state: str, heading: str, *lines: str | None, label: str = "") -> None:
    """`state` is a verdict or a severity, in any case. Any other is shown as unknown."""
    console = Console()
    symbol, ascii_symbol, colour = _STYLES.get(state.lower(), _STYLES["unknown"])
    symbol = symbol if console.encoding.startswith("utf") else ascii_symbol
    title = f"{plain(label)}  {plain(heading)}".lstrip()
    console.print(Text(f"{symbol} {title}", style=f"bold {colour}"), soft_wrap=True)
    for line in map(plain, filter(None, lines)):
        if console.is_terminal:
            console.print(Padding(Text(line), (0, 0, 0, 2), expand=False))
        else:  # whole lines, for grep
            console.print(Text(f"  {line}"), soft_wrap=True)
