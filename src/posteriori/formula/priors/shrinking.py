"""The horseshoe as brms writes it."""

from posteriori.model.shrinkage import Horseshoe


def horseshoe_of_brms(
    df: float = 1,
    scale_global: float = 1,
    df_global: float = 1,
    scale_slab: float = 2,
    df_slab: float = 4,
    par_ratio: float | None = None,
) -> Horseshoe:
    """brms takes the columns and the slab in their own units, and `par_ratio` before the scale."""
    return Horseshoe(
        scale=scale_global if par_ratio is None else None,
        par_ratio=par_ratio,
        df=df,
        df_global=df_global,
        slab=scale_slab,
        df_slab=df_slab,
        standardise=False,
    )
