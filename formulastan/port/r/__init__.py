"""R's functions for data, with its rules for missing values and factors, for ported scripts."""

from formulastan.port.r.arithmetic import add, atan2, divide, floor_divide, lbeta, mod, multiply, pmax, pmin, power, subtract
from formulastan.port.r.draws import group_by_row, mean_qi, median_qi
from formulastan.port.r.factors import as_factor, as_integer, as_numeric, as_ordered, contr_helmert, contr_poly, contr_sdif, contr_sum, contr_treatment, cut, default_contrasts, droplevels, factor, fct_inorder, fct_relevel, fct_rev, levels, nlevels, ordered, relevel, reorder, with_levels
from formulastan.port.r.indexing import element, index, member, replace
from formulastan.port.r.logic import as_bool, between, case_when, coalesce, eq, ge, gt, if_else, ifelse, is_in, is_na, le, logical, lt, ne, replace_na, which
from formulastan.port.r.patterns import grepl, gsub, str_detect, str_remove, str_remove_all, str_replace, str_replace_all, sub
from formulastan.port.r.priors import prior_column, prior_rows
from formulastan.port.r.random import rbinom, rnorm, rpois, runif
from formulastan.port.r.readers import fread, read_csv, read_delim, read_excel, read_table
from formulastan.port.r.reshaping import bind_cols, gather, pivot_longer
from formulastan.port.r.saved_fits import fit_file, read_rds, save_rds
from formulastan.port.r.selection import all_but, contains, ends_with, everything, matches, starts_with
from formulastan.port.r.sequences import cbind, matrix, rep, rev, seq, seq_along, seq_len, seq_range, unique
from formulastan.port.r.session import detect_cores, here, inv_logit_scaled, logit_scaled, posterior_samples, save_model, update_formula
from formulastan.port.r.statistics import max, mean, median, min, n_distinct, quantile, round, scale, sd, sum, var
from formulastan.port.r.tables import base_expand_grid, expand, expand_grid, head, make_names, names, ncol, nrow, strings_as_factors, tibble, with_names
from formulastan.port.r.text import as_character, cat, deparse, paste, paste0, reformulate, sprintf, tolower, toupper
from formulastan.port.r.vectors import as_vector, c, length, numbers
from formulastan.port.r.verbs import arrange, bind_rows, complete_cases, count, distinct, drop_na, filter, group_by, left_join, mutate, mutate_across, na_omit, rbind, rename, select, slice, subset, summarise, transform, ungroup, without

__all__ = ['add', 'all_but', 'arrange', 'as_bool', 'as_character', 'as_factor', 'as_integer', 'as_numeric', 'as_ordered', 'as_vector', 'atan2', 'base_expand_grid', 'between', 'bind_cols', 'bind_rows', 'c', 'case_when', 'cat', 'cbind', 'coalesce', 'complete_cases', 'contains', 'contr_helmert', 'contr_poly', 'contr_sdif', 'contr_sum', 'contr_treatment', 'count', 'cut', 'default_contrasts', 'deparse', 'detect_cores', 'distinct', 'divide', 'drop_na', 'droplevels', 'element', 'ends_with', 'eq', 'everything', 'expand', 'expand_grid', 'factor', 'fct_inorder', 'fct_relevel', 'fct_rev', 'filter', 'fit_file', 'floor_divide', 'fread', 'gather', 'ge', 'grepl', 'group_by', 'group_by_row', 'gsub', 'gt', 'head', 'here', 'if_else', 'ifelse', 'index', 'inv_logit_scaled', 'is_in', 'is_na', 'lbeta', 'le', 'left_join', 'length', 'levels', 'logical', 'logit_scaled', 'lt', 'make_names', 'matches', 'matrix', 'max', 'mean', 'mean_qi', 'median', 'median_qi', 'member', 'min', 'mod', 'multiply', 'mutate', 'mutate_across', 'n_distinct', 'na_omit', 'names', 'ncol', 'ne', 'nlevels', 'nrow', 'numbers', 'ordered', 'paste', 'paste0', 'pivot_longer', 'pmax', 'pmin', 'posterior_samples', 'power', 'prior_column', 'prior_rows', 'quantile', 'rbind', 'rbinom', 'read_csv', 'read_delim', 'read_excel', 'read_rds', 'read_table', 'reformulate', 'relevel', 'rename', 'reorder', 'rep', 'replace', 'replace_na', 'rev', 'rnorm', 'round', 'rpois', 'runif', 'save_model', 'save_rds', 'scale', 'sd', 'select', 'seq', 'seq_along', 'seq_len', 'seq_range', 'slice', 'sprintf', 'starts_with', 'str_detect', 'str_remove', 'str_remove_all', 'str_replace', 'str_replace_all', 'strings_as_factors', 'sub', 'subset', 'subtract', 'sum', 'summarise', 'tibble', 'tolower', 'toupper', 'transform', 'ungroup', 'unique', 'update_formula', 'var', 'which', 'with_levels', 'with_names', 'without']
