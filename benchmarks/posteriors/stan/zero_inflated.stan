data {
  int N, K, zeros;
  matrix[N, K] X;
  array[N] int y;
}
transformed data {
  matrix[zeros, K] X0 = X[:zeros];
  matrix[N - zeros, K] X1 = X[(zeros + 1):];
  array[N - zeros] int y1 = y[(zeros + 1):];
}
parameters {
  vector[K] beta, gamma;
}
model {
  vector[N] odds = exp(X * gamma);
  beta ~ normal(0, 2.5);
  gamma ~ normal(0, 2.5);
  target += sum(log(odds[:zeros] + exp(-exp(X0 * beta)))) - sum(log1p(odds));
  y1 ~ poisson_log_glm(X1, 0, beta);
}
