"""The coefficients of the two Runge-Kutta methods, and where the solver keeps what.

Both are from Hairer and Wanner, Solving Ordinary Differential Equations.
"""

import numpy as np

# Dormand and Prince's explicit pair of orders 5 and 4. The last stage is the new state.
EXPLICIT_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
EXPLICIT_TIMES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
EXPLICIT_ERROR = np.array(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
)
# The term that raises the cubic through both ends of a step to order 4
EXPLICIT_INTERPOLATION = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)

# SDIRK4: an L-stable, singly diagonally implicit pair of orders 4 and 3. Its last stage is the new
# state too.
DIAGONAL = 1 / 4
IMPLICIT_STAGES = np.array(
    [
        [0, 0, 0, 0],
        [1 / 2, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12],
    ]
)
IMPLICIT_TIMES = IMPLICIT_STAGES.sum(1) + DIAGONAL
IMPLICIT_ERROR = np.array([-3 / 16, -27 / 32, 25 / 32, 0, 1 / 4])

# The places of a row's inputs: its time, the time of the start, the start, and then the parameters
TIME, START_TIME, START = range(3)

# The rows of the solver's table. Each holds a state, and then its derivative in each unknown input.
# Rows 0 to 6 are the slopes of a step's stages.
END_SLOPE, NEW, SCRATCH, BASE, ASIDE, KEPT, STATE, PEAKS, ROUNDING = range(6, 15)
TABLE_ROWS = 15
