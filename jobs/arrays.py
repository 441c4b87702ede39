"""The ids of a job array's tasks: 900_7, or 900_[0-1998:2] for those that wait."""

import re
from itertools import islice, pairwise

MAX_TASKS_CHARACTERS = 64
# Slurm writes a short series as a list, and all sources should give one array the same id.
MIN_TASKS_FOR_A_STEP = 11
HEX_MASK = re.compile(r"0x[0-9a-f]+", re.I)
NUMBER_LIST = re.compile(r"[0-9]{1,10}(?:,[0-9]{1,10})++")
ARRAY_ID = re.compile(r"([0-9]{1,18})_")


def array_id_of(display_id: str) -> int | None:
    """Returns 900 for 900_7 or 900_[0-9], and None for a job that is in no array."""
    match = ARRAY_ID.match(display_id)
    return int(match[1]) if match else None


def waiting_id(array_id: int | str, tasks: str) -> str:
    """Builds the id from Slurm's ranges or bit mask. Tasks that do not fit are cut off with "..."."""
    tasks, percent, limit = tasks.partition("%")
    if HEX_MASK.fullmatch(tasks):
        tasks = _mask_as_ranges(tasks)
    elif NUMBER_LIST.fullmatch(tasks):
        tasks = _list_as_step(tasks) or tasks
    if len(tasks) > MAX_TASKS_CHARACTERS:
        tasks = tasks[:MAX_TASKS_CHARACTERS].rpartition(",")[0] + "..."
    return f"{array_id}_[{tasks}{percent}{limit[:10]}]"


def _mask_as_ranges(mask: str) -> str:
    bits = f"{int(mask, 16):b}"[::-1]  # bits[n] stands for task n
    count = bits.count("1")
    first = bits.find("1")
    step = bits.find("1", first + 1) - first
    if count >= MIN_TASKS_FOR_A_STEP and step > 1 and bits[first::step] == "1" * count:
        return f"{first}-{len(bits) - 1}:{step}"

    ranges = []
    for set_bits in islice(re.finditer("1+", bits), MAX_TASKS_CHARACTERS):
        low = set_bits.start()
        high = set_bits.end() - 1
        ranges.append(str(low) if low == high else f"{low}-{high}")
    return ",".join(ranges)


def _list_as_step(text: str) -> str | None:
    """Returns 0-20:2 for 0,2,4 and so on to 20, or None if the list is short or uneven."""
    tasks = [int(task) for task in text.split(",")]
    steps = {later - earlier for earlier, later in pairwise(tasks)}
    if len(tasks) < MIN_TASKS_FOR_A_STEP or len(steps) > 1 or min(steps) < 2:
        return None
    return f"{tasks[0]}-{tasks[-1]}:{steps.pop()}"
