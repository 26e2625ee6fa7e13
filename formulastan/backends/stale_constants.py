"""Work around stanli's constant folding of a variable that a run-time branch has overwritten.

After `real x = 0; if (theta > 1) x = 3;` stanli 0.24 still folds `x > 2` as `0 > 2`, and does the
same for every type but a scalar `int`. It discards the constant at the next assignment outside the
branch, so the rewrite inserts `x = x;` there.
"""

from collections.abc import Iterator

from formulastan.backends.mir import INT, Node, is_container
from formulastan.backends.mir_dataflow import (
    collect_dynamic_names,
    collect_value_names,
    is_dynamic,
    list_conditions,
    list_procedures,
)

_CONTROL_STATEMENTS = ("IfElse", "While", "For")


def find_stale_statements(program: Node) -> Iterator[Node]:
    """Yield each statement after which a stale constant could be read, with those `variables`."""
    for procedure in list_procedures(program):
        yield from _find_in_procedure(procedure)


def discard_stale_constants(match: Node) -> None:
    """Replace `match.statement` by itself and a self-assignment of each of `match.variables`."""
    assignments = [
        Node(
            kind="Assignment", name=variable.name, indices=[], value=Node(**vars(variable)), raw=""
        )
        for variable in match.variables
    ]
    body = [Node(**vars(match.statement)), *assignments]
    match.statement.replace_with(Node(kind="SList", body=body, raw=""))


def _find_in_procedure(procedure: Node) -> Iterator[Node]:
    """stanli may compile any statement around a run-time branch as one unit with that branch."""
    # It evaluates some conditions and bounds at run time even though they read only constants.
    local_names = {assignment.name for assignment in procedure.walk("Assignment")}
    local_names.update(collect_dynamic_names(procedure), getattr(procedure, "names", []))
    branch_ids = {
        id(statement)
        for statement in procedure.walk(*_CONTROL_STATEMENTS)
        if statement.kind == "While" or is_dynamic(statement, local_names)
    }
    variables = _resolve_assigned_variables(procedure)
    foldable_names = _collect_foldable_names(procedure)
    stack = [(statement, foldable_names) for statement in procedure.body]
    while stack:
        statement, foldable_names = stack.pop()
        if not any(id(node) in branch_ids for node in statement.walk(*_CONTROL_STATEMENTS)):
            continue
        names = foldable_names - {local.name for local in statement.walk("Decl")}
        stale = {
            assignment.name: variable
            for assignment in statement.walk("Assignment")
            if assignment.name in names and (variable := variables.get(id(assignment)))
            if variable.leaf != INT or is_container(variable)
        }
        if stale:
            yield Node(kind="Match", statement=statement, variables=list(stale.values()))
        if statement.kind in ("For", "While"):  # Avoids a copy per iteration of other variables.
            foldable_names = _collect_foldable_names(statement)
        stack += ((child, foldable_names) for child in statement.body)


def _collect_foldable_names(scope: Node) -> set[str]:
    """Collect the variables that a condition, or an integer or data-only operation, reads."""
    operations = scope.walk("FunApp", "Indexed", "TernaryIf", "EOr", "EAnd")
    foldable = [node for node in operations if node.leaf == INT or node.is_data]
    foldable += [*list_conditions(scope), *(node for node in scope.walk("Var") if node.leaf == INT)]
    return {name for node in foldable for name in collect_value_names(node)}


def _resolve_assigned_variables(procedure: Node) -> dict[int, Node]:
    """Map the `id` of each assignment to a read of its variable, which has the variable's type.

    Stan forbids shadowing, so a name refers to its latest declaration in source order.
    """
    latest: dict[str, int] = {}
    reads: dict[int, Node] = {}
    targets: dict[int, int] = {}
    for node in procedure.walk("Decl", "For", "Assignment", "Var"):
        if node.kind in ("Decl", "For"):
            latest[node.name] = id(node)
        elif node.name in latest and node.kind == "Assignment":
            targets[id(node)] = latest[node.name]
        elif node.name in latest and not node.is_promoted:
            reads[latest[node.name]] = node
    return {key: reads[target] for key, target in targets.items() if target in reads}
