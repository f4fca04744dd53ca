"""What messages share."""


def counted(count: int, one: str, many: str = "") -> str:
    """Such as "1 case" and "2 cases". Give `many` where adding an s does not make the plural."""
    return f"{count} {one if count == 1 else many or one + 's'}"
