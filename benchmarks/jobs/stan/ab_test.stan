data {
  int N;
  array[N] int k, n;
}
parameters {
  vector<lower=0, upper=1>[N] p;
}
model {
  k ~ binomial(n, p);
}
