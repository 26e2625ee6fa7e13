"""brms's default priors for several classes. Their variables are statistics of the response."""

INTERCEPT = "student_t(3, linear_centre, linear_scale)"
DPAR_INTERCEPT = "student_t(3, 0, 2.5)"
SCALE = "student_t(3, 0, linear_scale)"
CORRELATION = "lkj_corr_cholesky(1)"
MIN_Y = "min_Y"
"""The smallest positive response among the rows being fitted."""
RESPONSE_STATISTICS = ("linear_centre", "linear_scale", "response_scale", MIN_Y)

MAD_TO_SD = 1.4826
