data {
  int N, n_brood, n_location;
  matrix[N, 3] X;
  array[N] int y, brood, location;
}
parameters {
  real alpha;
  vector[3] beta;
  real<lower=0> sigma_brood, sigma_location, phi;
  vector[n_brood] z_u;
  vector[n_location] z_v;
}
transformed parameters {
  vector[n_brood] u = sigma_brood * z_u;
  vector[n_location] v = sigma_location * z_v;
}
model {
  alpha ~ normal(0, 5);
  beta ~ normal(0, 2.5);
  sigma_brood ~ std_normal();
  sigma_location ~ std_normal();
  phi ~ gamma(2, 0.1);
  z_u ~ std_normal();
  z_v ~ std_normal();
  y ~ neg_binomial_2_log_glm(X, alpha + u[brood] + v[location], beta, phi);
}
