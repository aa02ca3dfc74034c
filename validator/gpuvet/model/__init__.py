"""Facts, findings, reports and the catalogue of reasons. Everything else is built on these."""
