data {
  int N, n_county;
  array[N] int county;
  vector[N] floor, log_radon;
}
parameters {
  real mu_alpha, mu_beta;
  real<lower=0> sigma_alpha, sigma_beta, sigma_y;
  vector[n_county] alpha, beta;
}
model {
  mu_alpha ~ normal(0, 10);
  mu_beta ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_beta ~ std_normal();
  sigma_y ~ std_normal();
  alpha ~ normal(mu_alpha, sigma_alpha);
  beta ~ normal(mu_beta, sigma_beta);
  log_radon ~ normal(alpha[county] + beta[county] .* floor, sigma_y);
}
