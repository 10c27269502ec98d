data {
  int N, n_child, n_school;
  vector[N] y, x;
  array[N] int child, school;
}
parameters {
  vector[2] beta;
  vector<lower=0>[4] tau;
  real<lower=0> sigma;
  vector[n_child] u0, z_u1;
  vector[n_school] v0, v1;
}
model {
  beta ~ normal(0, 5);
  tau ~ std_normal();
  sigma ~ std_normal();
  u0 ~ normal(0, tau[1]);
  z_u1 ~ std_normal();
  v0 ~ normal(0, tau[3]);
  v1 ~ normal(0, tau[4]);
  y ~ normal(u0[child] + (beta[1] + v0)[school]
             + ((tau[2] * z_u1)[child] + (beta[2] + v1)[school]) .* x, sigma);
}
