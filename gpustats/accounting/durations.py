def in_words(seconds: float) -> str:
    """Returns a duration such as "40 s", "2 h 5 min" or "3 d"."""
    if seconds < 59.5:
        return f"{max(seconds, 0):.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        days, hours = divmod(hours, 24)
        parts = [(days, "d"), (hours, "h")]
    else:
        parts = [(hours, "h"), (minutes, "min")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count)
