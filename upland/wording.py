"""Numbers in messages."""


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count} {noun}{plural}"
