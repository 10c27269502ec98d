"""The colours of every plot and page. They stay apart for colour-blind readers."""

PRIOR = "#3b6fd4"  # blue
LIKELIHOOD = "#e8871e"  # orange, also for observed data
POSTERIOR = "#12968a"  # teal
ALARM = "#c62828"  # red, for divergences and failed checks

INK = "#22272e"  # text and axes
GUIDE = "#8b949e"  # reference lines and their bands
GRID = "#e6e8eb"

BAND_OPACITY = 0.22

# For subgroups or categories, in turn
SERIES = (POSTERIOR, LIKELIHOOD, PRIOR, "#a2569b", ALARM, "#57606a", "#8c6d1f", "#56b4e9")


def series(place: int, count: int) -> str:
    """The colour of one of `count` curves. Beyond the distinct colours, a ramp from blue to red."""
    if count <= len(SERIES):
        return SERIES[place]
    share = place / (count - 1)
    red, green, blue = 40 + 190 * share, 70 + 360 * share * (1 - share), 210 - 180 * share
    return f"#{round(red):02x}{round(green):02x}{round(blue):02x}"
