"""The hardware suite, and the replay of its recordings in CI. See docs/develop/hardware-suite.md."""
