data {
  int N;
  vector[N] y;
}
parameters {
  simplex[2] theta1, theta2;
  positive_ordered[2] mu;
}
model {
  // The scaled forward recursion; p is the predicted probability of state 1.
  vector[N] emission1 = exp(-0.5 * square(y - mu[1]));
  vector[N] emission2 = exp(-0.5 * square(y - mu[2]));
  vector[N] total;
  real p = 0.5;
  for (t in 1:N) {
    real first = p * emission1[t];
    real second = (1 - p) * emission2[t];
    total[t] = first + second;
    p = (first * theta1[1] + second * theta2[1]) / total[t];
  }
  mu ~ normal([3, 10]', 1);
  target += sum(log(total));
}
