data {
  int N;
  matrix[N, 3] x;
  vector[N] y;
}
parameters {
  real a;
  vector[3] b;
  real<lower=0> sigma;
}
model {
  a ~ normal(0, 2.5);
  b ~ normal(0, 2.5);
  sigma ~ normal(0, 2.5);
  y ~ normal_id_glm(x, a, b, sigma);
}
