data {
  int N;
  vector[N] y;
}
parameters {
  real loc;
  real<lower=0> scale;
}
model {
  loc ~ normal(0, 5);
  scale ~ normal(0, 2);
  y ~ student_t(4, loc, scale);
}
