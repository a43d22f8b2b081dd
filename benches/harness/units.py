"""Sizes in bytes."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


def size_text(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} B"
