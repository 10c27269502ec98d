data {
  int N;
  vector[N] x, y;
}
parameters {
  real alpha, beta, mu;
  real<lower=0> sigma, tau;
  vector[N] truth;
}
model {
  [alpha, beta, mu] ~ normal(0, 5);
  [sigma, tau] ~ normal(0, 2);
  truth ~ normal(mu, tau);
  x ~ normal(truth, 0.5);
  y ~ normal(alpha + beta * truth, sigma);
}
