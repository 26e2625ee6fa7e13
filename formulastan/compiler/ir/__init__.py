"""The intermediate representation that the compiler's passes rewrite."""
