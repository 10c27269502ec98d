data {
  int N;
  array[N] int y, tries;
}
transformed data {
  vector[N] hits = to_vector(y);
  vector[N] misses = to_vector(tries) - hits;
}
parameters {
  real<lower=0, upper=1> mu;
  real<lower=0> kappa;
}
model {
  kappa ~ lognormal(4, 2);
  y ~ beta_binomial(tries, mu * kappa, (1 - mu) * kappa);
}
generated quantities {
  array[N] real p = beta_rng(mu * kappa + hits, (1 - mu) * kappa + misses);
}
