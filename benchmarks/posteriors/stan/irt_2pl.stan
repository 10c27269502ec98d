data {
  int N, n_item, n_person;
  array[N] int y, item, person;
}
parameters {
  real mu_b;
  real<lower=0> sigma_theta, sigma_a, sigma_b;
  vector[n_person] z_theta;
  vector[n_item] z_a, b;
}
transformed parameters {
  vector[n_person] theta = sigma_theta * z_theta;
  vector[n_item] a = exp(sigma_a * z_a);
}
model {
  mu_b ~ normal(0, 5);
  sigma_theta ~ cauchy(0, 2);
  sigma_a ~ cauchy(0, 2);
  sigma_b ~ cauchy(0, 2);
  z_theta ~ std_normal();
  z_a ~ std_normal();
  b ~ normal(mu_b, sigma_b);
  y ~ bernoulli_logit(a[item] .* (theta[person] - b[item]));
}
