"""Seeded mutations and properties. GPUVET_FUZZ_ROUNDS sets how many mutations each input gets."""

import json
import os
import random
import struct

import pytest
from forge import (
    base_system,
    compat_libcuda,
    elf,
    fatbin,
    ptx_text,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from seeds import LAYER, RICH, SEEDS, saved

from gpuvet.cli import parse
from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.binaries.ldcache import cache_entries
from gpuvet.collect.files.binaries.reader import read_binary
from gpuvet.collect.files.budget import UnreadableInput
from gpuvet.diagnose.programs import read_inputs
from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.rules.program import judge
from gpuvet.rules.program.require import holds

MACHINE = Machine(Origin.TYPED, "550.54.15", "12.4", (Card("L4", "8.9", (14,)),), "2.31", "x86_64")
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)
ROUNDS = int(os.environ.get("GPUVET_FUZZ_ROUNDS", "300"))
EDGES = (b"\0", b"\xff", b"\xff" * 4, b"\xff" * 8, b"\0" * 8, b"\x7f\xff\xff\xff", b"\x01", b"/", b"..", b"9")


def mutants(original):
    chance = random.Random(len(original))
    for _ in range(ROUNDS):
        data = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            patch = chance.choice(EDGES) if chance.random() < 0.5 else chance.randbytes(1)
            at = chance.randrange(len(data))
            data[at : at + len(patch)] = patch
        yield bytes(data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)


def read_and_judge(path):
    """Return whether it could be read. Any other exception fails the test."""
    try:
        reading = read_inputs([str(path)], {})
    except UnreadableInput:
        return False
    json.dumps(judge(reading, MACHINE).to_json())
    return True


@pytest.mark.parametrize("kind", SEEDS)
def test_mutated_inputs_are_read_or_refused(tmp_path, kind):
    seen = {read_and_judge(write(tmp_path, {"input": data}) / "input") for data in mutants(SEEDS[kind])}
    assert seen == {True, False}


def checksummed(layer):
    """Repair the checksums of a mutated tar, so that the mutations reach the fields behind them."""
    data = bytearray(layer)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def test_mutated_layers_are_read_or_refused(tmp_path):
    write(tmp_path, {"repositories": b""})
    assert {read_and_judge(write(tmp_path, saved(checksummed(data)))) for data in mutants(LAYER)} == {
        True,
        False,
    }


def test_mutated_compat_libraries_are_judged_or_reported(tmp_path):
    write(tmp_path, base_system())
    name = "usr/local/cuda/compat/libcuda.so.1"
    assert all(read_and_judge(write(tmp_path, {name: data})) for data in mutants(compat_libcuda()))


def test_every_cut_of_a_program_is_noticed():
    for length in range(len(RICH)):
        with pytest.raises(BadBinary):
            read_binary(RICH[:length])


TARGETS = st.builds(
    "{}_{}{}".format, st.sampled_from(["sm", "compute"]), st.integers(30, 130), st.sampled_from("af ")
)


@SEEDED
@given(
    st.lists(
        st.tuples(st.sets(TARGETS.map(str.strip), min_size=1, max_size=4), st.integers(0, 70)), max_size=6
    )
)
def test_fatbins_read_back_as_written_whatever_the_padding(containers):
    binary = read_binary(elf(*(fatbin(*targets) + bytes(padding) for targets, padding in containers)))
    found = [
        sorted(code.target for code in group.codes) for group in binary.kernels for _ in range(group.count)
    ]
    assert sorted(found) == sorted(sorted(targets) for targets, _ in containers)


@pytest.mark.parametrize("before", [-200, -30, -20, -1, 0, 1])
def test_ptx_is_found_once_wherever_a_chunk_ends(before):
    assert read_binary(elf(rodata=bytes((1 << 20) + before) + ptx_text("8.8", 80))).containers == 1


@SEEDED
@given(st.integers(0, 5), st.binary(max_size=200))
def test_any_loader_cache_is_read_or_ignored(count, rest):
    assert len(list(cache_entries(struct.pack("=20sI24x", b"glibc-ld.so.cache1.1", count) + rest))) in (
        0,
        count,
    )


@SEEDED
@given(st.text("cudabrndivesmRTX_ .,=<>!0123456789²", max_size=14) | st.text(max_size=8))
def test_any_typed_text_is_parsed_or_refused(text):
    assert holds(f"cuda{text}", MACHINE) in (True, False, None)
    for parser in (
        parse.parse_driver,
        parse.parse_gpu,
        parse.parse_brand,
        parse.parse_glibc,
        parse.parse_cpu,
    ):
        try:
            assert parser(text)
        except ValueError as error:
            assert str(error).isprintable()  # noqa: PT017
