"""What the operating system says about memory."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The machine's memory, or less if a control group of this process has a limit, as a container's does."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers == "":
            root, names = _GROUPS, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, names = _GROUPS / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        # Any ancestor's limit applies, and a container may see its own group as the root.
        group = PurePosixPath(own.lstrip("/"))
        texts = [_read(root / folder / name).strip() for folder in (group, *group.parents) for name in names]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def process_bytes(field: str) -> int:
    """A size from this process's status, such as VmRSS or VmPin. It is 0 where there is no /proc."""
    for line in _read(Path("/proc/self/status")).splitlines():
        if line.startswith(f"{field}:"):
            return int(line.split()[1]) * 1024
    return 0


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
