"""Tensor-core peaks from NVIDIA's data sheets, in TFLOPS: dense FP16, without sparsity."""

import re

PRECISION = "dense FP16"
# The first that matches wins, so variants come before their family.
PEAKS = {
    r"B200": 2250,
    r"H200 NVL|H100 NVL": 835,
    r"H100.PCIe": 756,
    r"G?H200|H100": 989,
    r"A100": 312,
    r"A30": 165,
    r"A40": 149.7,
    r"A10": 125,
    r"L40S": 362,
    r"L40": 181,
    r"L4": 121,
    r"RTX A6000": 154.8,
    r"V100S": 130,
    r"V100.PCIE": 112,
    r"V100": 125,
    r"T4": 65,
}


def peak_tflops(model: str) -> float | None:
    return next((peak for name, peak in PEAKS.items() if re.search(rf"\b({name})\b", model, re.I)), None)
