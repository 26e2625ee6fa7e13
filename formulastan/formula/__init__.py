"""R expressions: parsing, the term algebra, evaluation, and printing as Stan."""
