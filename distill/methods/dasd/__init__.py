"""DASD (arXiv 2412.13510): adapters that let a frozen English model take queries in another language."""
