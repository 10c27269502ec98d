data {
  int N;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> alpha0;
  real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[N] shock = alpha0 + alpha1 * square(y - mu);
  vector[N] s2;
  s2[1] = 0.25;
  for (t in 2:N) {
    s2[t] = shock[t - 1] + beta1 * s2[t - 1];
  }
  y ~ normal(mu, sqrt(s2));
}
