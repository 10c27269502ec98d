data {
  int N, K, n_patient;
  matrix[N, K] X;
  vector[N] time, lost;
  array[N] int patient;
}
transformed data {
  vector[N] log_time = log(time);
  real events = sum(lost);
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> shape, tau;
  vector[n_patient] z_u;
}
transformed parameters {
  vector[n_patient] u = tau * z_u;
}
model {
  vector[N] z = shape * (log_time - alpha - X * beta - u[patient]);
  alpha ~ normal(4, 2.5);
  beta ~ std_normal();
  shape ~ lognormal(0, 1);
  tau ~ std_normal();
  z_u ~ std_normal();
  target += events * log(shape) + dot_product(lost, z) - sum(exp(z));
}
