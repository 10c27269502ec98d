// A Gaussian regression with non-centred blocks of effects, as brms writes smooths and gr(cov=).
data {
  int N; int P; int Q; int K;
  vector[N] y;
  matrix[N, P] X;
  matrix[N, Q] Z;
  array[Q] int block;
  vector[P] b_mean; vector[P] b_sd;
  vector[K] sd_scale; real sigma_scale;
}
parameters {
  vector[P] b;
  vector[Q] z;
  vector<lower=0>[K] sds;
  real<lower=0> sigma;
}
model {
  b ~ normal(b_mean, b_sd);
  z ~ std_normal();
  sds ~ normal(0, sd_scale);
  sigma ~ normal(0, sigma_scale);
  y ~ normal(X * b + Z * (sds[block] .* z), sigma);
}
