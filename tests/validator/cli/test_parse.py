import pytest
from inspecting import refusal

from gpuvet.cli import parse
from gpuvet.nvidia.gpus import CARDS


@pytest.mark.parametrize(
    "text",
    [
        *("8.9", "8,9", "89", "sm_89", "SM89", "sm-89", " sm 8.9 ", "compute_89", "Ada", "RTX 4090"),
        *("rtx4090", "4090", "NVIDIA GeForce RTX 4090 D", "RTX 4070 Ti SUPER", "4060ti", "NVIDIA-L40S"),
        *("nvidia-l4", "RTX 6000 Ada Generation", "RTX 4000 SFF Ada", "L40-48Q", "8.9+PTX", "(8, 9)"),
    ],
)
def test_ways_to_type_one_capability(text):
    assert parse.parse_gpu(text).compute_capability == "8.9"


@pytest.mark.parametrize(
    ("text", "capability"),
    [
        ("sm_100", "10.0"),
        ("10.0", "10.0"),
        ("120", "12.0"),
        ("sm_90a", "9.0"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("A100 80GB PCIe", "8.0"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("Tesla V100-SXM2-16GB", "7.0"),
        ("a100-80g", "8.0"),
        ("A10", "8.6"),
        ("A10G", "8.6"),
        ("NVIDIA B300 SXM6 AC", "10.3"),
        ("nvidia-h100-mega-80gb", "9.0"),
        ("GeForce RTX 2070 with Max-Q Design", "7.5"),
        ("A6000", "8.6"),
        ("1080 Ti", "6.1"),
        ("RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("14.0", "14.0"),
    ],
)
def test_other_gpus(text, capability):
    assert parse.parse_gpu(text).compute_capability == capability


def test_every_listed_model_is_found_by_its_name():
    assert [parse.parse_gpu(card.name) for card in CARDS.values()] == list(CARDS.values())


@pytest.mark.parametrize(
    ("parser", "texts", "value"),
    [
        (parse.parse_driver, ["550", "R550", "r550", " 550.x", "nvidia-driver-550-server", "'550'"], "550"),
        (parse.parse_driver, ["535.104.05", "v535.104.05", "Driver Version: 535.104.05"], "535.104.05"),
        (parse.parse_glibc, ["2.31", "GLIBC_2.31", "2,31", "manylinux_2_31", "2.31-0ubuntu9.16"], "2.31"),
        (parse.parse_brand, ["geforce", "GeForce", "NVIDIA GeForce"], (5,)),
        (parse.parse_brand, ["datacenter", "Data-Center"], (2, 14)),
        (parse.parse_cpu, ["arm64", "AArch64", "linux/arm64/v8"], "aarch64"),
    ],
)
def test_other_values(parser, texts, value):
    assert {parser(text) for text in texts} == {value}


@pytest.mark.parametrize(
    ("option", "text", "why"),
    [
        (
            "--driver",
            "12.4",
            "is a CUDA version, which many drivers run. Give the driver's: CUDA 12.4 came with 550",
        ),
        ("--driver", "latest", "not a driver version"),
        ("--driver", "12040", "not a driver version"),
        ("--gpu", "8", "lacks a minor version"),
        ("--gpu", "12", "could be 12.0 or 1.2"),
        ("--gpu", "12.4", "that is a CUDA version"),
        ("--gpu", "550", "no GPU has"),
        ("--gpu", "Ampere", "8.0 (A100, A30) or 8.6"),
        ("--gpu", "RTX 6000", "Quadro RTX 6000 (7.5) or RTX 6000 Ada (8.9)"),
        ("--gpu", "Titan X", "could be"),
        ("--gpu", "RTX 4091", "Did you mean RTX 4090?"),
        ("--gpu", "T1200", "gpuvet knows. Give its"),
        ("--gpu", "", "not a model"),
        ("--brand", "rtx", "several brands"),
        ("--glibc", "2.3", "give 2.30"),
        ("--timeout", "nan", "not a duration"),
    ],
)
def test_an_ambiguous_or_wrong_value_is_refused_with_the_reason(option, text, why):
    assert why in refusal(__file__, option, text)


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        (parse.parse_driver, "550,580"),
        (parse.parse_driver, "550.54,580"),
        (parse.parse_cuda, "12.4,13"),
        (parse.parse_cuda, "13,12"),
        (parse.parse_glibc, "2.35,2.17"),
    ],
)
def test_a_list_is_not_read_as_one_version(parser, text):
    with pytest.raises(ValueError, match="is a list"):
        parser(text)
