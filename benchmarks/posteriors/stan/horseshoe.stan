data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  real alpha;
  real<lower=0> sigma, tau;
  vector<lower=0>[K] own;
  vector[K] z;
}
transformed parameters {
  vector[K] beta = z .* inv_sqrt(inv_square(tau * own) + 1.0 / 25);
}
model {
  alpha ~ normal(0, 5);
  sigma ~ normal(0, 2);
  tau ~ cauchy(0, 0.1);
  own ~ cauchy(0, 1);
  z ~ std_normal();
  y ~ normal_id_glm(X, alpha, beta, sigma);
}
