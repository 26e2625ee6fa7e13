"""Infer the R class of a table from the script. In Python, every table is a DataFrame."""

from formulastan.formula.syntax import Call, Name, Node, is_call
from formulastan.port.rules.pipes import expand_pipe
from formulastan.port.translator import TableClass, Translator

_CONSTRUCTORS = {
    TableClass.TIBBLE: """
        tibble as_tibble as.tibble read_csv read_csv2 read_tsv read_delim read_excel read_xlsx
        read_parquet group_by pivot_longer expand expand_grid data_grid as_draws_df tidy_draws
        spread_draws gather_draws epred_draws linpred_draws predicted_draws add_epred_draws
        add_linpred_draws add_predicted_draws
    """,
    TableClass.MATRIX: """
        fixef ranef coef VarCorr vcov fitted predict residuals posterior_summary posterior_interval
        predictive_interval bayes_R2 loo_R2 as.matrix as_draws_matrix contr.treatment contr.sum
        contr.helmert contr.poly contr.sdif
    """,
    TableClass.DATA_TABLE: "fread",
}
_CLASSES = {name: cls for cls, names in _CONSTRUCTORS.items() for name in names.split()}
_CLASS_PRESERVING = """
    ( [ mutate transmute filter subset select rename arrange slice distinct drop_na na.omit head
    droplevels unique ungroup summarise summarize count left_join bind_rows bind_cols rbind gather
    mean_qi median_qi
""".split()
# A member of a list of matrices, such as `ranef(fit)`, is a matrix or another such list.
_MATRIX_PRESERVING = "$ [[ + - * / ^ exp log sqrt abs round plogis inv_logit_scaled".split()


def infer_table_class(translator: Translator, node: Node) -> TableClass | None:
    """Return the class of `node`, or None for a data.frame, a non-table or an unknown class."""
    if isinstance(node, Name):
        return (
            translator.variables[node.text].table_class
            if node.text in translator.variables
            else None
        )
    if not isinstance(node, Call):
        return None
    if is_call(node, "|>", "%>%"):
        return infer_table_class(translator, expand_pipe(node))
    if is_call(node, "::"):
        return infer_table_class(translator, node.arguments[1])
    if node.function in _CLASS_PRESERVING and node.children:
        return infer_table_class(translator, node.children[0])
    if node.function == "cbind" and not node.arguments:
        return TableClass.MATRIX
    if node.function in _MATRIX_PRESERVING:
        operands = node.arguments[:1] if node.function in ("$", "[[") else node.arguments
        has_matrix = any(
            infer_table_class(translator, operand) is TableClass.MATRIX for operand in operands
        )
        return TableClass.MATRIX if has_matrix else None
    return _CLASSES.get(node.function)
