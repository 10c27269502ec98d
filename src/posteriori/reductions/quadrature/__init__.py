"""Group effects integrated out under any row-wise likelihood, by adaptive Gauss-Hermite quadrature.

Given the other unknowns, groups are independent, so the likelihood is a product of small integrals.
`row_term` reads one row's log likelihood from the model, and `nesting` finds the groups. `stages`
cuts the term by how often each piece is needed, and `layout` sorts the rows.
`loops` has the machine code, which `integrals` and `drawing` run.
"""
