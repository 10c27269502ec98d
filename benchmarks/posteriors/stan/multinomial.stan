data {
  int N, K;
  matrix[N, K] X;
  array[N] int y;
}
transformed data {
  array[N] int party;
  for (n in 1:N) party[n] = y[n] + 1;
}
parameters {
  matrix[K, 2] beta;
}
model {
  to_vector(beta) ~ normal(0, 2.5);
  party ~ categorical_logit_glm(X, rep_vector(0, 3), append_col(rep_vector(0, K), beta));
}
