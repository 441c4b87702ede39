"""What an XID error says of the card. The classes follow the actions in NVIDIA's XID catalog."""

from enum import StrEnum


class XidClass(StrEnum):
    PROGRAM = "program"  # usually the program's doing
    FATAL = "fatal"  # the card needs a reset, or its node a reboot
    WARNING = "warning"  # the card goes on, but its hardware was at fault
    OTHER = "other"


PROGRAM = {
    13: "an exception in the graphics engine",
    31: "an illegal memory access",
    43: "the driver stopped a program",
    45: "a clean-up after a program was stopped",
    68: "an exception in the video decoder",
    109: "a context switch timed out",
}
FATAL = {
    46: "the GPU stopped processing",
    48: "a double-bit memory error",
    62: "its microcontroller halted",
    64: "a bad memory row could not be remapped",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    95: "a memory error that could not be contained",
    110: "a security fault",
    119: "its system processor timed out",
    120: "its system processor failed",
    136: "an NVLink failed to come up",
    140: "a memory error from which it did not recover",
    143: "the GPU failed to start",
    158: "a fatal timeout",
    167: "a fatal PCIe timeout",
    169: "its microcontroller halted",
}
WARNING = {
    54: "its auxiliary power is not connected",
    63: "a bad memory row was remapped",
    92: "many single-bit memory errors",
    94: "a memory error, contained to one program",
    149: "an NVLink error",
    154: "the driver asks for a recovery action",
    156: "a part of the GPU was retired",
    157: "a part of the GPU could not be retired",
    171: "an uncorrectable memory error",
    172: "an uncorrectable error in on-chip memory",
}
MEANINGS = PROGRAM | FATAL | WARNING


def class_of(code: int) -> XidClass:
    if code in PROGRAM:
        return XidClass.PROGRAM
    if code in FATAL:
        return XidClass.FATAL
    return XidClass.WARNING if code in WARNING else XidClass.OTHER


def describe(code: int) -> str:
    """Returns such text as "XID 79 (the GPU fell off the bus)"."""
    return f"XID {code} ({MEANINGS[code]})" if code in MEANINGS else f"XID {code}"
