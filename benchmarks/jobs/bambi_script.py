"""What `posteriori fit` does, as a Bambi script. Arguments: a CSV file and a formula."""

import sys

import arviz as az
import bambi as bmb
import pandas as pd

model = bmb.Model(sys.argv[2], pd.read_csv(sys.argv[1]))
print(az.summary(model.fit(chains=4, inference_method="nutpie", random_seed=1, progressbar=False)))
