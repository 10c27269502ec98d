data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
  vector[K] omega;
}
transformed data {
  matrix[N, 20] first = X[ : , 1 : 20];
  vector[K] fall = -0.25 * square(omega);
}
parameters {
  vector[2] alpha;
  vector<lower=0>[2] height, length;
  vector[K] z_u;
  vector[20] z_v;
}
model {
  vector[2] peak = height .* sqrt(2.5066 * length);
  vector[K] u = peak[1] * exp(square(length[1]) * fall) .* z_u;
  vector[20] v = peak[2] * exp(square(length[2]) * fall[1 : 20]) .* z_v;
  alpha ~ student_t(3, [-13, 0]', [36, 10]');
  height ~ student_t(3, 0, 36);
  length ~ inv_gamma(1.12, 0.035);
  z_u ~ std_normal();
  z_v ~ std_normal();
  y ~ normal(alpha[1] + X * u, exp(alpha[2] + first * v));
}
