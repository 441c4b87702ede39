"""The table of GPU models, and how a name leads to one."""

import re
from dataclasses import dataclass
from functools import lru_cache

PEAK_PRECISION = "dense FP16"
NAME_SEPARATOR = r"[\s_-]"
MIG_PROFILE = re.compile(r"(?<!\d)(?P<slices>\d)g[._](?:(?P<memory_gb>\d+)gb)?")


@dataclass(frozen=True)
class MigLayout:
    """The MIG profiles of a card with this much memory, smallest first."""

    memory_gb: int
    profiles: tuple[str, ...]


@dataclass(frozen=True)
class GpuModel:
    """What is known of one model. None is unknown."""

    name: str
    family: str
    peak_tflops: float | None = None  # on tensor cores, at PEAK_PRECISION
    resting_watts: float | None = None  # the most that it draws with no work: an estimate
    rated_watts: float | None = None  # its default power limit
    slices: int | None = None  # MIG slices, or AMD's smallest partitions; None if it cannot be split
    mig_layouts: tuple[MigLayout, ...] = ()

    @property
    def is_amd(self) -> bool:
        return self.family.startswith("MI")

    @property
    def mig_profiles(self) -> frozenset[str]:
        return frozenset(profile for layout in self.mig_layouts for profile in layout.profiles)


MIG_24 = MigLayout(24, ("1g.6gb", "2g.12gb", "4g.24gb"))
MIG_40 = MigLayout(40, ("1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"))
MIG_80 = MigLayout(80, ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"))
MIG_94 = MigLayout(94, ("1g.12gb", "1g.24gb", "2g.24gb", "3g.47gb", "4g.47gb", "7g.94gb"))
MIG_96 = MigLayout(96, ("1g.12gb", "1g.24gb", "2g.24gb", "3g.48gb", "4g.48gb", "7g.96gb"))
MIG_141 = MigLayout(141, ("1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb"))
MIG_144 = MigLayout(144, ("1g.18gb", "1g.36gb", "2g.36gb", "3g.72gb", "4g.72gb", "7g.144gb"))
MIG_180 = MigLayout(180, ("1g.23gb", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb"))
MIG_186 = MigLayout(186, ("1g.23gb", "1g.47gb", "2g.47gb", "3g.93gb", "4g.93gb", "7g.186gb"))
MIG_189 = MigLayout(189, ("1g.24gb", "1g.47gb", "2g.47gb", "3g.95gb", "4g.95gb", "7g.189gb"))
MIG_269 = MigLayout(269, ("1g.34gb", "1g.67gb", "2g.67gb", "3g.135gb", "4g.135gb", "7g.269gb"))
MIG_278 = MigLayout(278, ("1g.35gb", "1g.70gb", "2g.70gb", "3g.139gb", "4g.139gb", "7g.278gb"))
MIG_RTX_32 = MigLayout(32, ("1g.16gb", "2g.32gb"))
MIG_RTX_48 = MigLayout(48, ("1g.24gb", "2g.48gb"))
MIG_RTX_72 = MigLayout(72, ("1g.36gb", "2g.72gb"))
MIG_RTX_96 = MigLayout(96, ("1g.24gb", "2g.48gb", "4g.96gb"))

# Peaks and rated power are the makers' published figures, and profiles those of NVIDIA's MIG manager.
# A model is named when its family is, and every other word of its name is too. The longest such name wins.
# fmt: off
MODELS = (
    #        name                  family          TFLOPS  resting rated  slices  MIG
    GpuModel("P100",               "P100",         None,   50,     250),
    GpuModel("V100",               "V100",         125,    80,     300),
    GpuModel("V100 PCIe",          "V100",         112,    80,     250),
    GpuModel("V100S",              "V100S",        130,    80,     250),
    GpuModel("T4",                 "T4",           65,     40,     70),
    GpuModel("A2",                 "A2",           18,     30,     60),
    GpuModel("A10",                "A10",          125,    75,     150),
    GpuModel("A10G",               "A10G",         70,     75,     300),
    GpuModel("A16",                "A16",          17.9,   35,     62.5),  # each of the board's four GPUs
    GpuModel("A30",                "A30",          165,    75,     165,   4,      (MIG_24,)),
    GpuModel("A30X",               "A30X",         165,    None,   230,   4,      (MIG_24,)),
    GpuModel("A40",                "A40",          149.7,  100,    300),
    GpuModel("A100",               "A100",         312,    100,    400,   7,      (MIG_40, MIG_80)),
    GpuModel("A100 PCIe",          "A100",         312,    100,    300,   7,      (MIG_40, MIG_80)),
    GpuModel("A100 PCIe 40GB",     "A100",         312,    100,    250,   7,      (MIG_40,)),
    GpuModel("A800",               "A800",         312,    100,    400,   7,      (MIG_40, MIG_80)),
    GpuModel("A800 PCIe",          "A800",         312,    100,    300,   7,      (MIG_40, MIG_80)),
    GpuModel("A800 Active",        "A800",         312,    100,    240,   7,      (MIG_40,)),
    GpuModel("RTX A6000",          "A6000",        154.8,  100,    300),
    GpuModel("L4",                 "L4",           121,    40,     72),
    GpuModel("L40",                "L40",          181,    100,    300),
    GpuModel("L40S",               "L40S",         362,    110,    350),
    GpuModel("H20",                "H20",          148,    150,    500,   7,      (MIG_96, MIG_141)),
    GpuModel("H100",               "H100",         989,    150,    700,   7,      (MIG_80, MIG_94, MIG_96)),
    GpuModel("H100 PCIe",          "H100",         756,    150,    350,   7,      (MIG_80,)),
    GpuModel("H100 NVL",           "H100",         835,    150,    400,   7,      (MIG_94,)),
    GpuModel("H800",               "H800",         989,    150,    700,   7,      (MIG_80,)),
    GpuModel("H800 PCIe",          "H800",         756,    150,    350,   7,      (MIG_80,)),
    GpuModel("H800 NVL",           "H800",         835,    150,    400,   7,      (MIG_94,)),
    GpuModel("H200",               "H200",         989,    150,    700,   7,      (MIG_141,)),
    GpuModel("H200 NVL",           "H200",         835,    150,    600,   7,      (MIG_141,)),
    GpuModel("GH200",              "GH200",        989,    170,    700,   7,      (MIG_96, MIG_144)),
    GpuModel("B200",               "B200",         2250,   250,    1000,  7,      (MIG_180,)),
    GpuModel("GB200",              "GB200",        2500,   280,    1200,  7,      (MIG_186, MIG_189)),
    GpuModel("B300",               "B300",         2250,   280,    1100,  7,      (MIG_269,)),
    GpuModel("GB300",              "GB300",        2500,   300,    1400,  7,      (MIG_278,)),
    GpuModel("RTX PRO 4500",       "RTX PRO 4500", None,   60,     200,   2,      (MIG_RTX_32,)),
    GpuModel("RTX PRO 4500 Server", "RTX PRO 4500", None,  60,     165,   2,      (MIG_RTX_32,)),
    GpuModel("RTX PRO 5000",       "RTX PRO 5000", None,   80,     300,   2,      (MIG_RTX_48, MIG_RTX_72)),
    GpuModel("RTX PRO 6000",       "RTX PRO 6000", 500,    110,    600,   4,      (MIG_RTX_96,)),
    GpuModel("RTX PRO 6000 Max-Q", "RTX PRO 6000", 439,    80,     300,   4,      (MIG_RTX_96,)),
    GpuModel("MI100",              "MI100",        184.6,  60,     300),
    GpuModel("MI210",              "MI210",        181,    70,     300),
    # Each of these modules' two dies is a GPU. The peak is one die's, but the first die reports the power of both.
    GpuModel("MI250X",             "MI250X",       191.5,  130,    560),
    GpuModel("MI250",              "MI250",        181,    130,    560),
    GpuModel("MI300A",             "MI300A",       980.6,  180,    550,   6),
    GpuModel("MI300X",             "MI300X",       1307.4, 200,    750,   8),
    GpuModel("MI325X",             "MI325X",       1307.4, 200,    1000,  8),
    GpuModel("MI350X",             "MI350X",       2307,   300,    1000,  8),
    GpuModel("MI355X",             "MI355X",       2516.6, 300,    1400,  8),
)
# fmt: on


@lru_cache(maxsize=1024)
def find(name: str) -> GpuModel | None:
    """Returns the model that an exporter's model name or a Slurm GRES type names."""
    # The 40gb of a100_3g.40gb is the instance's memory, not the card's.
    card_name = MIG_PROFILE.sub(" ", name.lower())
    named = [model for model in MODELS if _is_named(model, card_name)]
    return max(named, key=lambda model: len(model.name), default=None)


def names_model(words: str, model: str) -> bool:
    """Whether the words stand in the model's name, whole and in a row, so that A10 is not taken for the A100.

    Letter case does not matter, and _, - and space are alike. No words name every model.
    """
    if not words:
        return True
    parts = re.split(f"{NAME_SEPARATOR}+", words.strip().lower())
    phrase = f"{NAME_SEPARATOR}+".join(map(re.escape, parts))
    return re.search(rf"(?<![a-z0-9]){phrase}(?![a-z0-9])", model.lower()) is not None


def _is_named(model: GpuModel, name: str) -> bool:
    # Sites write GRES types without spaces too: rtxpro6000, h100nvl.
    if names_model(model.name.replace(" ", ""), name):
        return True
    variant_words = model.name.partition(model.family)[2].split()
    return all(names_model(words, name) for words in (model.family, *variant_words))
