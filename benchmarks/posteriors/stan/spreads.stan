data {
  int N, n_group;
  vector[N] y;
  array[N] int group;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] tau;
  vector[n_group] level;
  vector<lower=0>[n_group] sigma;
}
model {
  mu ~ normal(0, 5);
  tau ~ normal(0, 2);
  level ~ normal(mu[1], tau[1]);
  sigma ~ lognormal(mu[2], tau[2]);
  y ~ normal(level[group], sigma[group]);
}
