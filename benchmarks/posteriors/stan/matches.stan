data {
  int N, n_a;
  array[N] int y, a, b;
}
parameters {
  real<lower=0> tau;
  vector[n_a] skill;
}
model {
  tau ~ normal(0, 2);
  skill ~ normal(0, tau);
  y ~ bernoulli_logit(skill[a] - skill[b]);
}
