"""Everything that touches the machine. Probes measure; they do not judge."""
