"""From a log to its facts: `stream` decodes it, `line_filter` skips most of it, `reader` matches."""

from collections.abc import Iterable
from dataclasses import replace

from gpuvet.collect.logs.extracted_facts import extract_facts
from gpuvet.collect.logs.line_filter import excerpts
from gpuvet.collect.logs.reader import Reader, all_keys
from gpuvet.collect.logs.stream import blocks
from gpuvet.model.symptoms import LogFacts


def read_log(chunks: Iterable[bytes]) -> LogFacts:
    reader = Reader()
    for excerpt in excerpts(blocks(chunks), all_keys()):
        reader.read(excerpt)
    return replace(extract_facts(reader.found), symptoms=tuple(reader.symptoms))
