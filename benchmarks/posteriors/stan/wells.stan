data {
  int N;
  matrix[N, 6] X;
  array[N] int y;
}
parameters {
  real alpha;
  vector[6] beta;
}
model {
  y ~ bernoulli_logit_glm(X, alpha, beta);
}
