"""Generative classifiers: naive Bayes, and any density for each class."""
