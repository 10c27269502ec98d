data {
  int N, n_tree;
  vector[N] y, age;
  array[N] int tree;
}
parameters {
  real mu, middle;
  real<lower=0> tau, scale, sigma;
  vector[n_tree] top;
}
model {
  mu ~ normal(2, 1);
  middle ~ normal(0.7, 0.5);
  [tau, scale, sigma] ~ normal(0, 0.5);
  top ~ normal(mu, tau);
  y ~ normal(top[tree] .* inv_logit((age - middle) / scale), sigma);
}
