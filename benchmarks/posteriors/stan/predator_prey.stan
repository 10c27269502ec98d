functions {
  vector rates(vector theta, vector z) {
    return [(theta[1] - theta[2] * z[2]) * z[1], (theta[4] * z[1] - theta[3]) * z[2]]';
  }
}
data {
  int N;
  matrix[N, 2] y;
}
parameters {
  vector<lower=0>[4] theta;
  vector<lower=0>[2] start, sigma;
}
model {
  matrix[N, 2] path;
  vector[2] z = start;
  path[1] = z';
  for (n in 2:N) {
    vector[2] k1 = rates(theta, z);
    vector[2] k2 = rates(theta, z + 0.25 * k1);
    vector[2] k3 = rates(theta, z + 0.25 * k2);
    z += (k1 + 2 * k2 + 2 * k3 + rates(theta, z + 0.5 * k3)) / 12;
    path[n] = z';
  }
  theta ~ lognormal(log([0.7, 0.03, 0.7, 0.03]'), 0.5);
  start ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  for (k in 1:2) y[:, k] ~ lognormal(log(path[:, k]), sigma[k]);
}
