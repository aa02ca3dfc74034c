"""The hardware suite, and what CI does with the recordings that it makes. See docs/hardware-suite.md."""
