// AR(1) residuals within groups, for rows in order and without gaps
data {
  int N, K, G;
  matrix[N, K] X;
  vector[N] y;
  array[G] int first;
  array[N - G] int later, previous;
}
transformed data {
  real centre = mean(y), spread = sd(y);
}
parameters {
  real a;
  vector[K] b;
  real<lower=0> sigma;
  real<lower=-1, upper=1> rho;
}
model {
  vector[N] e = y - a - X * b;
  a ~ normal(centre, 2.5 * spread);
  b ~ normal(0, 5 * spread);
  sigma ~ normal(0, 2.5 * spread);
  e[first] ~ normal(0, sigma);
  e[later] ~ normal(rho * e[previous], sigma * sqrt(1 - rho^2));
}
