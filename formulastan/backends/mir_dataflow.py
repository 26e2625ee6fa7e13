"""Find which variables and statements of a MIR procedure depend on run-time values."""

from formulastan.backends.mir import INT, Node

_SHAPE_FUNCTIONS = {"rows", "cols", "size", "num_elements", "dims", "FnLength"}


def list_procedures(program: Node) -> list[Node]:
    """List the log density and the generated quantities, as blocks, and the functions."""
    bodies = (program.log_prob, program.generate_quantities)
    return [*(Node(kind="Block", body=body) for body in bodies), *program.functions]


def list_conditions(scope: Node) -> list[Node]:
    """List the expressions that decide control flow, and the calls of user-defined functions."""
    conditions = [node.condition for node in scope.walk("IfElse", "While")]
    conditions += [node.arguments[0] for node in scope.walk("TernaryIf", "EOr", "EAnd")]
    conditions += [call for call in scope.walk("FunApp") if call.library == 2]
    return conditions


def collect_dynamic_names(procedure: Node) -> set[str]:
    """Collect the variables whose values depend on a parameter or on a random number."""
    names = {parameter.name for parameter in _list_parameters(procedure)}
    if procedure.kind == "Function":
        arguments = zip(procedure.names, procedure.views, procedure.data_flags, strict=True)
        names = {name for name, view, is_data in arguments if view.leaf != INT and not is_data}
    assignments, count = list(procedure.walk("Assignment")), -1
    while count != len(names):
        count = len(names)
        names |= {node.name for node in assignments if reads_any(node, names)}
        for statement in procedure.walk("IfElse", "While", "For"):
            if is_dynamic(statement, names):
                names |= {node.name for node in statement.walk("Assignment")}
    return names


def is_dynamic(statement: Node, dynamic_names: set[str]) -> bool:
    """Return whether run-time values decide which of the statement's parts are executed."""
    if statement.kind == "IfElse":
        return reads_any(statement.condition, dynamic_names)
    if statement.kind not in ("For", "While"):
        return False
    heads = [statement.lower, statement.upper] if statement.kind == "For" else [statement.condition]
    heads += [
        branch.condition
        for branch in statement.walk("IfElse")
        if any(branch.walk("Break", "Continue"))
    ]
    prints = statement.kind == "While" and any(statement.walk("NRFunApp"))
    return prints or any(reads_any(head, dynamic_names) for head in heads)


def reads_any(node: Node, names: set[str]) -> bool:
    is_random = any(call.name.endswith("_rng") for call in node.walk("FunApp"))
    return is_random or bool(collect_value_names(node) & names)


def collect_value_names(node: Node) -> set[str]:
    """Collect the variables whose values, and not only whose sizes, `node` reads."""
    shapes = (call for call in node.walk("FunApp") if call.name in _SHAPE_FUNCTIONS)
    sized = {id(variable) for call in shapes for variable in call.walk("Var")}
    return {variable.name for variable in node.walk("Var") if id(variable) not in sized}


def _list_parameters(procedure: Node) -> list[Node]:
    declarations = procedure.walk("Decl")
    return [node for node in declarations if getattr(node.value, "name", "") == "FnReadParam"]
