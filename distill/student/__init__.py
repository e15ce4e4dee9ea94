"""The reference consumer of the shards: training, encoding and evaluation. It needs the extra `train`."""
