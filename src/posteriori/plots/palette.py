"""The colours of every plot and page. They stay apart for colour-blind readers."""

PRIOR = "#3b6fd4"  # blue
LIKELIHOOD = "#e8871e"  # orange, also for observed data
POSTERIOR = "#12968a"  # teal

INK = "#22272e"  # text and axes
GUIDE = "#8b949e"  # reference lines and their bands
GRID = "#e6e8eb"

BAND_OPACITY = 0.22
