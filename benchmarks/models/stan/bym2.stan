// BYM2 on one connected map, non-centred. `scaling` is the typical variance of the plain ICAR.
data {
  int N, pairs;
  array[pairs] int one, other;
  real scaling;
  vector[N] x, expected;
  array[N] int y;
}
transformed data {
  vector[N] log_expected = log(expected);
}
parameters {
  real a, b;
  real<lower=0> sigma;
  real<lower=0, upper=1> rho;
  sum_to_zero_vector[N] u;
  vector[N] v;
}
model {
  a ~ normal(0, 2);
  b ~ std_normal();
  sigma ~ std_normal();
  rho ~ beta(0.5, 0.5);
  target += -0.5 * dot_self(u[one] - u[other]);
  v ~ std_normal();
  y ~ poisson_log(log_expected + a + b * x + sigma * (sqrt(rho / scaling) * u + sqrt(1 - rho) * v));
}
