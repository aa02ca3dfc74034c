"""The GPU models that a profile can name."""

from dataclasses import dataclass

from gpuvet_lab.sim.releases import Release

# NVML's brand numbers.
TESLA, GEFORCE, NVIDIA = 2, 5, 14


@dataclass(frozen=True)
class MigSlice:
    """The smallest MIG profile, the only one simulated."""

    name: str
    total_mib: int
    multiprocessors: int
    per_gpu: int = 7


@dataclass(frozen=True)
class Model:
    name: str
    family: str
    brand: int
    pci_id: int
    capability: tuple[int, int]
    multiprocessors: int
    total_mib: int
    reserved_mib: int
    audio_pci_id: int | None = None
    switch_pci_ids: tuple[int, ...] = ()  # the NVSwitches of an eight-GPU board
    mig: MigSlice | None = None

    def name_under(self, driver: Release) -> str:
        if self.brand == GEFORCE and driver.branch < 465:
            return self.name.removeprefix("NVIDIA ")
        return self.name

    def brand_under(self, driver: Release) -> int:
        return TESLA if self.brand == NVIDIA and driver.branch < 460 else self.brand


# fmt: off
MODELS = {
    "gtx-1080-ti": Model("NVIDIA GeForce GTX 1080 Ti", "pascal", GEFORCE, 0x1B06, (6, 1), 28, 11264, 86,
                         audio_pci_id=0x10EF),
    "rtx-4090": Model("NVIDIA GeForce RTX 4090", "ada-lovelace", GEFORCE, 0x2684, (8, 9), 128, 24564, 347,
                      audio_pci_id=0x22BA),
    "v100": Model("Tesla V100-SXM2-16GB", "volta", TESLA, 0x1DB1, (7, 0), 80, 16384, 224),
    "t4": Model("Tesla T4", "turing", NVIDIA, 0x1EB8, (7, 5), 40, 15360, 251),
    "l4": Model("NVIDIA L4", "ada-lovelace", NVIDIA, 0x27B8, (8, 9), 58, 23034, 469),
    "a100": Model("NVIDIA A100-SXM4-80GB", "ampere", NVIDIA, 0x20B2, (8, 0), 108, 81920, 869,
                  switch_pci_ids=(0x1AF1,) * 6, mig=MigSlice("1g.10gb", 9728, 14)),
    "h100": Model("NVIDIA H100 80GB HBM3", "hopper", NVIDIA, 0x2330, (9, 0), 132, 81559, 480,
                  switch_pci_ids=(0x22A3,) * 4, mig=MigSlice("1g.10gb", 9984, 16)),
}
# fmt: on
