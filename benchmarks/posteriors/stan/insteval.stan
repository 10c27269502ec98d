data {
  int N, n_s, n_d, n_dept;
  array[N] int s, d, dept;
  vector[N] service, y;
}
parameters {
  real alpha, beta;
  real<lower=0> sigma, sigma_s, sigma_d, sigma_dept;
  vector[n_s] z_s;
  vector[n_d] u_d;
  vector[n_dept] level;
}
transformed parameters {
  vector[n_s] u_s = sigma_s * z_s;
  vector[n_dept] u_dept = level - alpha;
}
model {
  alpha ~ normal(0, 5);
  beta ~ normal(0, 2.5);
  sigma ~ std_normal();
  sigma_s ~ std_normal();
  sigma_d ~ std_normal();
  sigma_dept ~ std_normal();
  z_s ~ std_normal();
  u_d ~ normal(0, sigma_d);
  level ~ normal(alpha, sigma_dept);
  y ~ normal(beta * service + u_s[s] + u_d[d] + level[dept], sigma);
}
