data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> tau, sigma;
}
model {
  alpha ~ normal(0, 10);
  tau ~ cauchy(0, 1);
  beta ~ double_exponential(0, tau);
  sigma ~ normal(0, 5);
  y ~ normal_id_glm(X, alpha, beta, sigma);
}
