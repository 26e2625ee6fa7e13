"""Each type of term and structure, against brms's program on the same backend."""
