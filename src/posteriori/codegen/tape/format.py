"""What a tape holds. Recording writes it, and the routines read it.

Memory is a row of cells, each with one number for each of `LANES` points. Constants lie before cell
0. A call is a row of integers: its routine, a count, and two for the result and for each argument.
The first of those two is the array's first cell. The second is

- for a primitive, the array's length. A shorter argument is recycled, as in R.
- for a routine in `BY_TABLE`, where its table of positions starts.
"""

from posteriori.graph.primitives import PRIMITIVES

LANES = 8  # two registers of most processors, so that their chains of instructions overlap
VALUES_PER_GRADIENT = 2.5  # the cost of running the calls forwards and then backwards
MOST_ARGUMENTS = 3
ROUTINE, COUNT, RESULT, FIRST_ARGUMENT = 0, 1, 2, 4
FIELDS = FIRST_ARGUMENT + 2 * MOST_ARGUMENTS

# With tables i, j and k: y[i] = a[j], y[i] += a[j], and y[i] ± a[j] b[k]. Each has its arity.
BY_TABLE = {"copy_at": 1, "add_at": 1, "add_products": 2, "subtract_products": 2}

OPERATIONS = (*PRIMITIVES, *BY_TABLE)
NUMBER_OF = {name: number for number, name in enumerate(OPERATIONS)}
