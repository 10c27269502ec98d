data {
  int N;
  matrix[N, 5] x;
  array[N] int y, person, item;
}
parameters {
  real a;
  vector[5] b;
  vector<lower=0>[2] tau;
  vector[316] u;
  vector[24] v;
}
model {
  a ~ normal(0, 2.5);
  b ~ normal(0, 2.5);
  tau ~ normal(0, 2.5);
  u ~ normal(0, tau[1]);
  v ~ normal(0, tau[2]);
  y ~ bernoulli_logit_glm(x, a + u[person] + v[item], b);
}
