"""Counts an array's tasks by state. One record may stand for many tasks, and several records for one."""

import re
from collections import Counter
from collections.abc import Iterator

from jobs.arrays import HEX_MASK
from jobs.record import ACTIVE, ENDING, WAITING

MOST_TASKS = 4_000_001  # the largest MaxArraySize that Slurm takes
UNFINISHED = WAITING | ACTIVE | ENDING | {"REQUEUED", "RESIZING"}
RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?")


class TaskStates:
    """Takes an array's records, oldest first. A task's own record outranks a range that still names it."""

    def __init__(self) -> None:
        self._state_by_task: list[str | None] = []
        self._ranges: list[tuple[str, str]] = []
        self._beyond_limit: dict[int, str] = {}

    def add(self, display_id: str, state: str, waiting_tasks: str = "") -> None:
        """`waiting_tasks` is the uncut form of what the id has in brackets, if that is known."""
        tasks = display_id.partition("_")[2]
        state = state or "UNKNOWN"
        if not tasks.isdigit():
            self._ranges.append((waiting_tasks or tasks.strip("[]"), state))
        elif int(tasks) >= MOST_TASKS:
            self._beyond_limit[int(tasks)] = state
        else:
            _extend(self._state_by_task, int(tasks) + 1)
            self._state_by_task[int(tasks)] = state

    @property
    def is_whole(self) -> bool:
        """False if Slurm cut a list of tasks short, so that there are more than were counted."""
        return all(_is_whole(tasks) for tasks, _ in self._ranges)

    def counts(self) -> dict[str, int]:
        """Returns the number of tasks in each state, the commonest first."""
        states: list[str | None] = [None] * len(self._state_by_task)
        # A range that has ended is later word than one that waits.
        for tasks, state in sorted(self._ranges, key=lambda record: record[1] not in UNFINISHED):
            for numbers in ranges(tasks):
                _extend(states, numbers.stop)
                states[numbers.start : numbers.stop : numbers.step] = [state] * len(numbers)
        for task, own_state in enumerate(self._state_by_task):
            if own_state:
                states[task] = own_state
        counts = Counter(filter(None, states)) + Counter(self._beyond_limit.values())
        return dict(counts.most_common())


def _extend(states: list[str | None], length: int) -> None:
    states.extend([None] * (length - len(states)))


def _items(tasks: str) -> list[str]:
    return tasks.partition("%")[0].split(",")


def _is_whole(tasks: str) -> bool:
    return all(RANGE.fullmatch(item) or HEX_MASK.fullmatch(item) for item in _items(tasks))


def ranges(tasks: str) -> Iterator[range]:
    """Yields the task numbers in such text as 1,4-20:2%5 or 0x1F0. An item that was cut off by "..." is left out."""
    for item in _items(tasks):
        if HEX_MASK.fullmatch(item):
            bits = f"{int(item, 16):b}"[::-1][:MOST_TASKS]  # bits[n] stands for task n
            yield from (range(*set_bits.span()) for set_bits in re.finditer("1+", bits))
        elif match := RANGE.fullmatch(item):
            first, last, step = match.groups()
            if numbers := range(int(first), min(int(last or first) + 1, MOST_TASKS), int(step or 1) or 1):
                yield numbers
