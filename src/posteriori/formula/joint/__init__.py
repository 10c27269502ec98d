"""Models of several outcomes, among them those of predictors that have gaps or errors.

`splitting` gives each outcome its own formulas, and each then has a plain `FormulaRecipe`. The
`JointRecipe` holds those, and `building` makes one model of them: `selection` finds each one's
rows, `true_values` declares what mi() and me() stand for, and `residuals` correlates errors.
"""
