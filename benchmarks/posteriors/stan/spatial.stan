data {
  int N, pairs;
  array[N] int y;
  vector[N] expected;
  array[pairs] int a, b;
}
transformed data {
  vector[N] log_expected = log(expected);
  array[pairs] int one, other;
  for (k in 1:pairs) {
    one[k] = a[k] + 1;
    other[k] = b[k] + 1;
  }
}
parameters {
  real alpha;
  real<lower=0> sigma;
  sum_to_zero_vector[N] phi;
}
model {
  alpha ~ normal(0, 5);
  sigma ~ std_normal();
  target += -0.5 * dot_self(phi[one] - phi[other]);
  y ~ poisson_log(log_expected + alpha + sigma * phi);
}
