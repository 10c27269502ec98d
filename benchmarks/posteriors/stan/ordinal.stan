data {
  int N, K;
  matrix[N, K] X;
  array[N] int y;
}
transformed data {
  array[N] int level;
  for (n in 1:N) level[n] = y[n] + 1;
}
parameters {
  vector[K] beta;
  ordered[2] cuts;
}
model {
  beta ~ normal(0, 2.5);
  cuts ~ normal(0, 5);
  level ~ ordered_logistic_glm(X, beta, cuts);
}
