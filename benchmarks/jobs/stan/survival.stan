data {
  int N;
  matrix[N, 2] x;
  vector[N] time, died;
}
transformed data {
  vector[N] log_time = log(time);
}
parameters {
  real a;
  vector[2] b;
  real<lower=0> shape;
}
model {
  vector[N] z = shape * (log_time - a - x * b);
  a ~ normal(6, 2.5);
  b ~ normal(0, 1);
  shape ~ lognormal(0, 1.5);
  target += sum(died) * log(shape) + dot_product(died, z) - sum(exp(z));
}
