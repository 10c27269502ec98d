data {
  int N, n_subject;
  array[N] int subject;
  vector[N] days, reaction;
}
parameters {
  vector[2] beta;
  vector<lower=0>[2] tau;
  real<lower=-1, upper=1> rho;
  real<lower=0> sigma;
  vector[n_subject] start, slope;
}
transformed parameters {
  vector[n_subject] u0 = start - beta[1];
  vector[n_subject] u1 = slope - beta[2];
}
model {
  beta ~ normal([250, 0]', [100, 50]');
  tau ~ normal(0, 50);
  sigma ~ normal(0, 50);
  target += log1m(square(rho));
  start ~ normal(beta[1], tau[1]);
  slope ~ normal(beta[2] + rho * tau[2] / tau[1] * u0, tau[2] * sqrt(1 - square(rho)));
  reaction ~ normal(start[subject] + slope[subject] .* days, sigma);
}
