"""`Curvature`: the matrix A'WA of a design A, for any weights W of its rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray, places_in_runs
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.latent.crossing import Cluster, Links, cluster_of

_DENSE_SHARE = 0.25  # of the rows; a column with more entries is held dense
_MOST_PRODUCTS = 50_000_000  # of two sparse entries of a row, over all rows; they take 2 GB
# Among crossed factors, one with up to this many elements keeps all its links.
_FEW_ELEMENTS = 16


class Curvature:
    """The entries of one triangle at `rows` and `columns`, over `size` elements.

    These are the design's columns, and then any further ones of `crossing`, each with a constraint
    whose other entries are at `tie_rows` and `tie_columns`. `owners` has the number of each
    column's effect, `constraints` are the effects' own, and `gradient_cost` is in instructions.
    """

    def __init__(
        self,
        design: sparse.csr_array,
        owners: IntArray,
        constraints: sparse.csr_array,
        gradient_cost: float,
    ) -> None:
        count, self.width = design.shape
        entries = np.bincount(design.indices, minlength=self.width)
        may_be_dense = ~np.isin(owners, owners[constraints.indices])
        is_dense = may_be_dense & (entries > _DENSE_SHARE * count)
        sets = np.zeros(self.width, int)
        if len(np.unique(owners[~is_dense])) > 1:
            links = Links(design[:, ~is_dense], owners[~is_dense])
            if links.are_worth_thinning(gradient_cost):
                is_small = may_be_dense & (np.bincount(owners)[owners] <= _FEW_ELEMENTS)
                sets[~is_dense] = links.sets(~is_small[~is_dense])
                is_dense |= is_small
        self._shared, self._grouped = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
        self._x, self._z = design[:, self._shared].toarray(), design[:, self._grouped]
        self._z_transposed = sparse.csr_array(self._z.T)

        by_set = [np.flatnonzero(sets[self._grouped] == k) for k in np.unique(sets[self._grouped])]
        self._clusters: list[Cluster] = []
        self._overlapped = self._x
        if len(by_set) > 1:
            # Crossed factors can each raise all rows, even if cutpoints replace the intercept.
            self._overlapped = np.column_stack([self._x, np.ones(count)])
            own = constraints[:, self._grouped]
            self._clusters = [cluster_of(self._overlapped, self._z, part, own) for part in by_set]
        self._lay_out(by_set or [self._grouped])

    def _lay_out(self, sets: Sequence[IntArray]) -> None:
        """The places of the entries, in the order in which `values` gives them."""
        ranks = [cluster.directions.shape[1] for cluster in self._clusters]
        self.size = self.width + sum(ranks)
        further = np.arange(self.width, self.size)
        rows, columns, products = [], [], []
        for chosen in sets:
            first, second, by_row = _row_products(self._z[:, chosen])
            rows.append(self._grouped[chosen[first]])
            columns.append(self._grouped[chosen[second]])
            products.append(by_row)
        self._products = sparse.vstack(products, format="csr")

        dense = np.r_[self._shared, further]
        self._triangle = np.tril_indices(len(dense))
        rows.append(dense[self._triangle[0]])
        columns.append(dense[self._triangle[1]])
        if not self._clusters:
            rows.append(np.repeat(self._grouped, len(self._shared)))
            columns.append(np.tile(self._shared, len(self._grouped)))
        self.rows, self.columns = np.concatenate(rows), np.concatenate(columns)

        by_cluster = zip(self._clusters, ranks, strict=True)
        tied = [self._grouped[cluster.columns] for cluster, rank in by_cluster for _ in range(rank)]
        self.tie_rows = np.repeat(np.arange(len(tied)), [len(row) for row in tied])
        self.tie_columns = np.concatenate([np.arange(0), *tied])

    def predictor(self, x: FloatArray) -> FloatArray:
        """A x."""
        return self._x @ x[self._shared] + self._z @ x[self._grouped]

    def totals(self, by_row: FloatArray) -> FloatArray:
        """A' times a value for each row, and 0 for the further elements."""
        totals = np.zeros(self.size)
        totals[self._shared], totals[self._grouped] = by_row @ self._x, self._z_transposed @ by_row
        return totals

    def values(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The entries of the matrix, and those of the ties, which set each further element."""
        weighted = weights[:, None] * self._overlapped
        among_shared, with_shared = self._overlapped.T @ weighted, self._z_transposed @ weighted
        among_grouped = self._products @ weights
        if not self._clusters:
            parts = among_grouped, among_shared[self._triangle], with_shared.ravel()
            return np.concatenate(parts), np.zeros(0)
        combinations: list[FloatArray] = [np.eye(len(among_shared), len(self._shared))]
        ties = []
        for cluster in self._clusters:
            cholesky = np.linalg.cholesky(cluster.directions.T @ among_shared @ cluster.directions)
            combinations.append(np.linalg.solve(cholesky, cluster.directions.T).T)
            ties.append(cluster.free_part((with_shared[cluster.columns] @ combinations[-1]).T))
        directions = np.hstack(combinations)
        dense = directions.T @ among_shared @ directions
        further = np.arange(len(self._shared), len(dense))
        dense[further, further] -= 1
        flat_ties = np.concatenate([tie.ravel() for tie in ties])
        return np.concatenate([among_grouped, dense[self._triangle]]), flat_ties

    def times(self, values: FloatArray, ties: FloatArray, x: FloatArray) -> FloatArray:
        """The matrix times x, with the further elements as the ties set them."""
        further = np.bincount(self.tie_rows, ties * x[self.tie_columns], self.size - self.width)
        whole = np.r_[x, further]
        mirrored = values * (self.rows != self.columns)
        lower = np.bincount(self.rows, values * whole[self.columns], self.size)
        upper = np.bincount(self.columns, mirrored * whole[self.rows], self.size)
        return np.asarray(lower + upper, float)


def _row_products(design: sparse.csr_array) -> tuple[IntArray, IntArray, sparse.csr_array]:
    """The pairs of columns that meet in a row, and each pair's product in every row."""
    count, width = design.shape
    row_of_entry = np.repeat(np.arange(count), np.diff(design.indptr))
    partners = np.arange(design.nnz) - design.indptr[row_of_entry] + 1  # itself, and those before
    if partners.sum() > _MOST_PRODUCTS:
        raise Unsuitable
    later = np.repeat(np.arange(design.nnz), partners)
    earlier = later - places_in_runs(partners)
    one, other = design.indices[later].astype(np.int64), design.indices[earlier].astype(np.int64)
    keys = np.maximum(one, other) * width + np.minimum(one, other)
    pairs, pair_numbers = np.unique(keys, return_inverse=True)
    entries = design.data[later] * design.data[earlier], (pair_numbers, row_of_entry[later])
    first, second = np.divmod(pairs, max(width, 1))
    return first, second, sparse.csr_array(entries, shape=(len(pairs), count))
