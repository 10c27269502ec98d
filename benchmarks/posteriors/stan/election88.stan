data {
  int N, n_age, n_edu, n_age_edu, n_state, n_region;
  matrix[N, 4] X;
  vector[4] means;
  vector[N] y, trials;
  array[N] int age, edu, age_edu, state, region;
}
parameters {
  real level;
  vector[4] slopes;
  real<lower=0, upper=100> sigma_a, sigma_b, sigma_c, sigma_d, sigma_e;
  vector<multiplier=sigma_a>[n_age] a;
  vector<multiplier=sigma_b>[n_edu] b;
  vector<multiplier=sigma_c>[n_age_edu] c;
  vector<multiplier=sigma_d>[n_state] d;
  vector<multiplier=sigma_e>[n_region] e;
}
transformed parameters {
  vector[5] beta = append_row(level - dot_product(means, slopes), slopes);
}
model {
  vector[N] eta = X * slopes + (level + a)[age] + b[edu] + c[age_edu] + d[state] + e[region];
  beta ~ normal(0, 100);
  a ~ normal(0, sigma_a);
  b ~ normal(0, sigma_b);
  c ~ normal(0, sigma_c);
  d ~ normal(0, sigma_d);
  e ~ normal(0, sigma_e);
  // Faster than binomial_logit.
  target += dot_product(y, eta) - dot_product(trials, log1p_exp(eta));
}
