data {
  int N;
  vector[N] age, length;
}
parameters {
  real alpha, beta;
  real<lower=0.5, upper=1> lambda;
  real<lower=0> tau;
}
transformed parameters {
  real sigma = inv_sqrt(tau);
}
model {
  alpha ~ normal(0, 1000);
  beta ~ normal(0, 1000);
  tau ~ gamma(0.0001, 0.0001);
  length ~ normal(alpha - beta * exp(age * log(lambda)), sigma);
}
