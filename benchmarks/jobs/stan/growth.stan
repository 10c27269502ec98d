data {
  int N;
  array[N] int plot;
  vector[N] day, weight;
}
transformed data {
  vector[N] y = log(weight);
}
parameters {
  real top, middle;
  real<lower=0> top_sd, middle_sd, pace, sigma;
  vector[48] log_top, midpoint;
}
model {
  top ~ normal(3, 1);
  top_sd ~ normal(0, 0.5);
  middle ~ normal(50, 20);
  middle_sd ~ normal(0, 10);
  pace ~ lognormal(2, 1);
  sigma ~ normal(0, 0.5);
  log_top ~ normal(top, top_sd);
  midpoint ~ normal(middle, middle_sd);
  y ~ normal(log_top[plot] + log_inv_logit((day - midpoint[plot]) / pace), sigma);
}
