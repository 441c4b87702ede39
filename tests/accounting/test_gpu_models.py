import pytest

from gpustats.accounting.gpu_models import MODELS, find, names_model


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("h100", "H100"),
        ("h100nvl", "H100 NVL"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("NVIDIA A100-PCIE-40GB", "A100 PCIe 40GB"),
        ("nvidia_a100_80gb_pcie_3g.40gb", "A100 PCIe"),
        ("NVIDIA A10", "A10"),
        ("NVIDIA A10G", "A10G"),
        ("Tesla V100S-PCIE-32GB", "V100S"),
        ("NVIDIA GH200 144G HBM3e", "GH200"),
        ("NVIDIA GB200", "GB200"),
        ("NVIDIA B300 SXM6 AC", "B300"),
        ("a6000", "RTX A6000"),
        ("rtxpro6000", "RTX PRO 6000"),
        ("nvidia_rtx_pro_6000_blackwell_server_edition_1g.24gb", "RTX PRO 6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Max-Q"),
        ("AMD Instinct MI250X", "MI250X"),
        ("AMD Instinct MI250X / MI250", "MI250X"),
    ],
)
def test_a_name_leads_to_its_model(name, model):
    assert find(name).name == model


@pytest.mark.parametrize("name", ["", "gpu", "1g.24gb", "Quadro RTX 6000", "NVIDIA RTX A2000", "NVIDIA T400", "0x74a1"])
def test_other_names_lead_nowhere(name):
    assert find(name) is None


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_each_model_is_found_by_its_name_and_agrees_with_itself(model):
    assert find(model.name) is model
    assert (model.resting_watts or 0) < model.rated_watts
    for layout in model.mig_layouts:
        assert layout.profiles[-1] == f"{model.slices}g.{layout.memory_gb}gb"


@pytest.mark.parametrize(
    ("words", "model", "matches"),
    [
        ("", "NVIDIA L4", True),
        ("h100", "NVIDIA H100 80GB HBM3", True),
        ("H100 80GB", "nvidia_h100_80gb_hbm3", True),
        ("a100_sxm4", "NVIDIA A100-SXM4-80GB", True),
        ("1g.10gb", "a100_1g.10gb", True),
        ("A10", "NVIDIA A100-SXM4-80GB", False),
        ("H200", "NVIDIA GH200 480GB", False),
        ("RTX 6000", "NVIDIA RTX PRO 6000", False),
        ("A.00", "NVIDIA A100", False),
        ("H100", "", False),
    ],
)
def test_words_name_a_model_whole_and_in_a_row(words, model, matches):
    assert names_model(words, model) is matches
