"""The way from compiled code back to Python, for the external nodes of a graph."""

import ctypes

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node
from posteriori.graph.external import called

INSTRUCTIONS_PER_CALLBACK = 20_000  # of a short Python function

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class ExternalCall:
    """`address` points to `void call(double *arguments, double *result)` while this object lives.

    An exception cannot pass through compiled code. It is kept in `errors`, and the result is NaN
    from then on.
    """

    def __init__(self, node: Node, errors: list[BaseException]) -> None:
        arguments_type = ctypes.c_double * node.args[0].size
        result_type = ctypes.c_double * node.size

        def call(arguments_address: int, result_address: int) -> None:
            result: FloatArray = np.frombuffer(memoryview(result_type.from_address(result_address)))
            result[:] = np.nan
            try:
                if not errors:
                    given = memoryview(arguments_type.from_address(arguments_address))
                    with np.errstate(all="ignore"):
                        result[:] = called(node, np.frombuffer(given)[None].copy())[0]
            except BaseException as error:
                errors.append(error)

        self._code = _SIGNATURE(call)
        self.address = ctypes.cast(self._code, ctypes.c_void_p).value or 0
