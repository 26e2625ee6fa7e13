"""The Laplace approximation: a posterior mode and the precision around it."""
