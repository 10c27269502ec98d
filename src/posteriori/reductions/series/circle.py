"""Bending time into a circle: its length, and the columns of the design that mend its joint.

The true path, which starts at 0, is the cyclic one less H c. Here c is the cyclic state at time 0,
and H the free response, its course without shocks. A series' start has the same columns H, so its
coefficients can take c in.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.reductions.series.components import Components, are_close, components_of
from posteriori.reductions.series.even_rows import EvenRows
from posteriori.reductions.series.state_space import StateSpace

# In steps: how far the circle may be lengthened to keep its frequencies off the poles.
_MAX_PADDING = 64
# In spacings of the frequencies. Nearer to a pole, the spectrum is too large to keep its digits.
_MIN_POLE_DISTANCE = 0.01
# A pole beyond this modulus is explosive, and not on the unit circle up to rounding.
_MAX_POLE_MODULUS = 1 + 1e-7
# A step without a row costs a column, so a circle that is mostly gaps is not worth working out.
_MAX_STEPS_PER_ROW = 2
# Equal columns, as of a start and an intercept, leave one of mere rounding once they are rotated.
# It must fall below the cut-off of least squares, so no column is scaled up by more than 1 / this.
_SHORTEST_COLUMN = 1e-4
_LEAST_SQUARES_CUT_OFF = 1e-10
# The terms that add up to H, in units of H. Priors of unlike widths raise them, and they cancel.
_MAX_TERM_SIZE = 1e4


class Circle(NamedTuple):
    """The components and rows on a circle of `length` steps, with H = design @ `absorbing`."""

    components: Components
    even: EvenRows
    length: int
    absorbing: FloatArray

    @property
    def gaps(self) -> int:
        """The number of steps without a row."""
        return self.length - len(self.even.timed)

    @property
    def frequencies(self) -> FloatArray:
        """The sign changes at the joint, so none is 0, where a random walk has its pole."""
        return 2 * np.pi * (np.arange(self.length) + 0.5) / self.length


def circle_of(space: StateSpace, even: EvenRows, fixed: int) -> Circle | None:
    """The circle, if the first `fixed` columns, whose priors are flat or known, span H."""
    if not fixed or (components := components_of(space, even)) is None:
        return None
    length = _length_off_poles(components, even.times[-1] + 1)
    if length is None or length > _MAX_STEPS_PER_ROW * len(even.timed) + _MAX_PADDING:
        return None
    free_response = np.hstack([part.free_response(length) for part in components.known])
    if (absorbing := _absorbing_coefficients(even, free_response, fixed)) is None:
        return None
    first_shock = min(part.first_shock for part in components.known)
    whole = _with_early_rows(even, free_response[:first_shock], even.design @ absorbing)
    return None if whole is None else Circle(components, whole, length, absorbing)


def _length_off_poles(components: Components, shortest: int) -> int | None:
    """The first length at which no frequency meets a pole."""
    poles = components.poles()
    if np.abs(poles).max() >= _MAX_POLE_MODULUS:
        return None
    lengths = shortest + np.arange(_MAX_PADDING)
    cycles = np.outer(lengths, np.angle(poles) / (2 * np.pi))
    distances = np.abs(cycles % 1 - 0.5).min(1)
    clear = lengths[distances > _MIN_POLE_DISTANCE]
    return int(clear[0]) if len(clear) else None


def _absorbing_coefficients(
    even: EvenRows, free_response: FloatArray, fixed: int
) -> FloatArray | None:
    """Coefficients of the first `fixed` columns that give H without much cancelling, if any do."""
    design, wanted = even.design[even.timed], free_response[even.times]
    lengths = np.linalg.norm(even.design[:, :fixed], axis=0)
    lengths = np.maximum(lengths, _SHORTEST_COLUMN * lengths.max() + 1e-300)
    solved = np.linalg.lstsq(design[:, :fixed] / lengths, wanted, rcond=_LEAST_SQUARES_CUT_OFF)[0]
    coefficients = np.pad(solved / lengths[:, None], [(0, design.shape[1] - fixed), (0, 0)])
    if not are_close(design @ coefficients, wanted):
        return None
    term_sizes = np.abs(design).max(0) @ np.abs(coefficients)
    if (term_sizes > _MAX_TERM_SIZE * np.abs(free_response).max(0, initial=1.0)).any():
        return None
    return coefficients


def _with_early_rows(
    even: EvenRows, early_response: FloatArray, implied: FloatArray
) -> EvenRows | None:
    """Give times to the rows that come before any shock, and so see a start but no path.

    `early_response` is H at those times, and `implied` is H in each row, as the design has it.
    """
    timed, times, bare = list(even.timed), list(even.times), []
    for row in even.bare:
        if are_close(implied[row], 0.0):
            bare.append(row)
            continue
        matches = [
            time
            for time, response in enumerate(early_response)
            if time not in times and are_close(implied[row], response)
        ]
        if not matches or even.weights[row] != even.weight:
            return None
        timed.append(row)
        times.append(matches[0])
    order = np.argsort(times)
    return even._replace(
        timed=np.take(timed, order), times=np.take(times, order), bare=np.array(bare, int)
    )
