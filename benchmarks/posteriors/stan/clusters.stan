data {
  int N;
  vector[N] y;
}
parameters {
  simplex[3] w;
  ordered[3] mu;
  vector<lower=0>[3] sigma;
}
model {
  vector[N] a = log(w[1] / sigma[1]) - 0.5 * square((y - mu[1]) / sigma[1]);
  vector[N] b = log(w[2] / sigma[2]) - 0.5 * square((y - mu[2]) / sigma[2]);
  vector[N] c = log(w[3] / sigma[3]) - 0.5 * square((y - mu[3]) / sigma[3]);
  vector[N] ab = a + log1p_exp(b - a);
  mu ~ normal(0, 10);
  sigma ~ normal(0, 3);
  target += sum(ab) + sum(log1p_exp(c - ab));
}
