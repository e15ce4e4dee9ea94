"""Format rates, and the audit that the variants are matched."""
