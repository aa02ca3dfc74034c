"""Pure readers of programs' bytes. They load nothing, and refuse bad input with BadBinary."""
