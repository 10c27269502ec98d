// An MMRM with dropout. Subjects are sorted by their number of visits, and count[k] have k.
data {
  int N, K, T;
  matrix[N, K] X;
  vector[N] y;
  array[T] int count;
}
transformed data {
  real centre = mean(y), spread = sd(y);
}
parameters {
  real a;
  vector[K] b;
  vector[T] log_sd;
  cholesky_factor_corr[T] C;
}
model {
  vector[N] e = y - a - X * b;
  matrix[T, T] L = diag_pre_multiply(exp(log_sd), C);
  int start = 1;
  a ~ normal(centre, 2.5 * spread);
  b ~ normal(0, 5 * spread);
  log_sd ~ normal(log(spread), 2.5);
  C ~ lkj_corr_cholesky(1);
  for (k in 1:T) {
    if (count[k] > 0) {
      matrix[k, count[k]] residuals = to_matrix(e[start:(start + k * count[k] - 1)], k, count[k]);
      matrix[k, count[k]] z = mdivide_left_tri_low(L[1:k, 1:k], residuals);
      target += -0.5 * dot_self(to_vector(z)) - count[k] * sum(log(diagonal(L)[1:k]));
      start += k * count[k];
    }
  }
}
