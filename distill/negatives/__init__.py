"""Mining hard negatives among the candidates of a run."""
