data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  real alpha;
  real<lower=0> tau, sigma;
  vector[K] z;
}
transformed parameters {
  vector[K] beta = tau * z;
}
model {
  alpha ~ normal(0, 5);
  tau ~ std_normal();
  sigma ~ gamma(4, 4);
  z ~ std_normal();
  y ~ normal_id_glm(X, alpha, beta, sigma);
}
