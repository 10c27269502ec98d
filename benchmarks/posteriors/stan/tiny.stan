data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> sigma, nu;
}
model {
  alpha ~ normal(0, 50);
  beta ~ normal(0, 20);
  sigma ~ normal(0, 10);
  nu ~ gamma(2, 0.1);
  y ~ student_t(nu, alpha + X * beta, sigma);
}
