"""Metrics, intervals, folds, the tasks' baselines, and benchmarks of word vectors."""
