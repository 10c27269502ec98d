data {
  int N, G;
  array[N] int g;
  matrix[N, 3] x;
  array[N] int y;
}
parameters {
  real a;
  vector[3] b;
  real<lower=0> tau;
  vector[G] u;
}
model {
  a ~ normal(0, 2.5);
  b ~ normal(0, 2.5);
  tau ~ normal(0, 2.5);
  u ~ normal(a, tau);
  y ~ bernoulli_logit_glm(x, u[g], b);
}
