"""The compiler from a `Model` to Stan programs: IR, passes, reparameterizations and codegen."""
