"""Labels: what a person or a model, shown one claim at a time, says is true. Rates of false units rest on them."""
