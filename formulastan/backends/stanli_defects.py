"""Workarounds for the constructs that stanli 0.24 evaluates wrongly. docs/backends.md lists them.

Each rule examines a program's MIR. It rewrites the construct into an equivalent one, disables the
runtime pass that is at fault, or raises. A rule may match correct code too, which costs only time.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from formulastan.backends.mir import (
    INT,
    MATRIX,
    REAL,
    Node,
    build_call,
    build_literal,
    collect_names,
    is_container,
)
from formulastan.backends.mir_dataflow import (
    collect_dynamic_names,
    list_conditions,
    list_procedures,
    reads_any,
)
from formulastan.backends.stale_constants import discard_stale_constants, find_stale_statements
from formulastan.errors import UnsupportedError

_LOOPS = ("For", "While")
_KERNEL = re.compile(r"gp_(exp_quad|exponential|matern32|matern52)_cov")


@dataclass(frozen=True)
class Rule:
    construct: str
    """Its name in error messages."""
    find: Callable[[Node], Iterator[Node]]
    rewrite: Callable[[Node], None] | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that disable the faulty pass while stanli builds the model."""
    hint: str = ""
    """For a rule with neither remedy: how to avoid the construct."""


def apply_rules(program: Node) -> list[Rule]:
    """Rewrite `program` in place, and return the rules that matched."""
    matched = []
    for rule in RULES:
        if not (nodes := list({id(node): node for node in rule.find(program)}.values())):
            continue
        if rule.hint:
            raise UnsupportedError(
                f"The backend 'stanli' does not support {rule.construct}.",
                hint=f"{rule.hint} Or use backend='cmdstanpy'.",
            )
        matched.append(rule)
        if rule.rewrite:
            for node in nodes:
                rule.rewrite(node)
    return matched


def _list_stores(node: Node) -> list[Node]:
    """List the assignments to a part of a container."""
    return [assignment for assignment in node.walk("Assignment") if assignment.indices]


def _list_differentiated(program: Node, *kinds: str) -> list[Node]:
    """List the nodes of these `kinds` that can be part of the log density."""
    return [node for root in (*program.log_prob, *program.functions) for node in root.walk(*kinds)]


def _list_branching_loops(program: Node) -> list[Node]:
    """List the loops whose control flow can depend on a parameter."""
    loops = []
    for procedure in (Node(kind="Block", body=program.log_prob), *program.functions):
        dynamic_names = collect_dynamic_names(procedure)
        for loop in procedure.walk(*_LOOPS):
            if any(reads_any(condition, dynamic_names) for condition in list_conditions(loop)):
                loops.append(loop)
    return loops


def _copy_value(statement: Node) -> None:
    """Make `statement.value` the result of an operation, so that it aliases no variable."""
    value = statement.value
    if value.depth:
        statement.value = build_call("reverse", value, build_call("reverse", value, value))
    else:
        statement.value = build_call("Times__", value, build_literal(1.0), value)


def _find_aliased_increments(program: Node) -> Iterator[Node]:
    for loop in _list_differentiated(program, *_LOOPS):
        for increment in loop.walk("TargetPE"):
            value = increment.value
            is_alias = value.kind in ("Var", "Indexed", "TernaryIf") or vars(value).get("library")
            if is_alias and not _is_fresh_result(value, loop):
                yield increment


def _is_fresh_result(value: Node, loop: Node) -> bool:
    """Return whether `value` is a local of `loop` that holds one result and is read only once.

    An inlined custom density has this form, and a copy of it would double the gradient's cost.
    """
    if value.kind != "Var":
        return False
    uses = [node for node in loop.walk("Decl", "Assignment", "Var") if node.name == value.name]
    if [node.kind for node in uses] != ["Decl", "Assignment", "Var"]:
        return False
    result = uses[1].value
    is_call = result.kind == "FunApp" and not result.library
    return is_call and (len(result.arguments) > 1 or result.name.endswith(("_lpdf", "_lpmf")))


def _find_aliased_copies(program: Node) -> Iterator[Node]:
    assignments = _list_differentiated(program, "Assignment")
    stored = {assignment.name for assignment in assignments if assignment.indices}
    for assignment in assignments:
        value = assignment.value
        if is_container(value) and value.kind == "Var" and value.name in stored:
            yield assignment


def _find_overlapping_stores(program: Node) -> Iterator[Node]:
    for store in _list_stores(program):
        is_view = store.value.kind in ("Var", "Indexed", "TernaryIf") or _is_view_call(store.value)
        if is_container(store.value) and is_view and store.name in collect_names(store.value):
            yield store


def _is_view_call(value: Node) -> bool:
    views = "head tail segment row col block sub_col sub_row Transpose__ transpose".split()
    return value.kind == "FunApp" and (value.name in views or value.name.startswith("to_"))


def _find_integer_row_stores(program: Node) -> Iterator[Node]:
    for store in _list_stores(program):
        is_row = all(index.name == "IndexSingle" for index in store.indices)
        if is_row and store.value.leaf == INT and store.value.depth:
            yield store


def _index_all_elements(store: Node) -> None:
    store.indices += [build_call("IndexAll", None) for _ in range(store.value.depth)]


def _find_vector_student_t_tails(program: Node) -> Iterator[Node]:
    """Only the interpreter is wrong, and it runs no differentiated call of a parameter."""
    model = Node(kind="Block", body=program.log_prob)
    read_names = collect_names(model)
    callbacks = [function for function in program.functions if function.name in read_names]
    differentiated = set()
    for procedure in (model, *callbacks):
        dynamic_names = collect_dynamic_names(procedure)
        calls = (call for call in procedure.walk("FunApp") if call.name == "student_t_lccdf")
        differentiated |= {id(call) for call in calls if reads_any(call, dynamic_names)}
    for call in program.walk("FunApp"):
        is_vector = call.name == "student_t_lccdf" and any(map(is_container, call.arguments))
        if is_vector and id(call) not in differentiated:
            yield call


def _reflect_student_t(call: Node) -> None:
    """Use P(T > y; mu) = P(T < mu; y)."""
    y, nu, mu, sigma = call.arguments
    call.name, call.arguments = "student_t_lcdf", [mu, nu, y, sigma]


def _find_whole_dims(program: Node) -> Iterator[Node]:
    indexed = {id(node.arguments[0]) for node in program.walk("Indexed")}
    for call in program.walk("FunApp"):
        if call.name == "dims" and id(call) not in indexed:
            (array,) = call.arguments
            if array.depth + (array.leaf > REAL) + (array.leaf == MATRIX) > 1 and array.depth:
                yield call


def _guard_empty_array(call: Node) -> None:
    """Rewrite dims(x) as size(x) ? dims(x) : {0}."""
    zero = build_literal(0)
    size = build_call("size", zero, *call.arguments)
    empty = build_call("FnMakeArray", call, zero, library=1)
    call.kind, call.arguments = "TernaryIf", [size, Node(**vars(call)), empty]


def _find_shadowing_functions(program: Node) -> Iterator[Node]:
    global_names = {node.name for root in program.prepare_data for node in root.walk("Decl")}
    for function in program.functions:
        if global_names & {local.name for local in function.walk("Decl")}:
            yield function


def _find_nested_foreach_loops(program: Node) -> Iterator[Node]:
    """stanc gives the temporaries of all `for (x in container)` loops the same names."""
    for loop in program.walk("For"):
        for block in loop.body[0].walk("Block", "SList"):
            for index, child in enumerate(block.body):
                if child.kind == "For" and child.name == loop.name:
                    # The container is declared and assigned just before its loop.
                    statements = block.body[max(index - 2, 0) : index + 1]
                    is_copied = getattr(statements[0], "name", "").startswith("sym")
                    yield Node(kind="Block", body=statements if is_copied else [child])


def _rename_locals(scope: Node) -> None:
    """Append a suffix that is reserved in Stan, so that no name in the source has it."""
    local_names = {local.name for local in scope.walk("Decl", "For")}
    for node in scope.walk("Decl", "For", "Assignment", "Var"):
        if node.name in local_names:
            node.name += "_local__"


def _find_breaks_after_continue(program: Node) -> Iterator[Node]:
    for loop in program.walk("For"):
        if any(loop.walk("Continue")) and any(loop.walk("Break")):
            yield loop


def _find_flagged_exits(program: Node) -> Iterator[Node]:
    """Find the loops that a run-time integer flag exits, as after an inlined `return` in a loop.

    stanli reads the flag's initial value, unrolls the loop, and then has no loop to exit.
    """
    for procedure in list_procedures(program):
        dynamic_names = collect_dynamic_names(procedure)
        for loop in procedure.walk("For"):
            flags = dynamic_names & {node.name for node in loop.walk("Assignment")}
            for branch in _list_exits(loop):
                is_integer = all(node.leaf == INT for node in branch.condition.walk("Var"))
                if is_integer and collect_names(branch.condition) & flags:
                    yield loop


def _list_exits(statement: Node) -> Iterator[Node]:
    """Yield the branches in `statement` that contain a `break`, skipping its inner loops."""
    for child in getattr(statement, "body", []):
        if child.kind == "IfElse" and any(child.walk("Break")):
            yield child
        if child.kind not in _LOOPS:
            yield from _list_exits(child)


def _wrap_in_while(loop: Node) -> None:
    """Rewrite `loop` as `while (1) { loop; break; }`, which stanli does not unroll."""
    block = Node(kind="Block", body=[Node(**vars(loop)), Node(kind="Break")], raw="")
    loop.replace_with(Node(kind="While", condition=build_literal(1), body=[block], raw=""))


def _find_self_bounded_stores(program: Node) -> Iterator[Node]:
    for store in _list_stores(program):
        lower_bounds = [i.arguments[0] for i in store.indices if i.name == "IndexBetween"]
        if store.name in collect_names(*lower_bounds):
            yield store


def _find_guarded_copies(program: Node) -> Iterator[Node]:
    for choice in program.walk("TernaryIf"):
        condition, first, second = choice.arguments
        if condition.kind == "LitInt" and first == second:
            yield choice


def _remove_guard(choice: Node) -> None:
    """Undo `stan_source.guard_copies`, now that stanc's optimizer has run."""
    choice.replace_with(Node(**vars(choice.arguments[1]) | {"is_promoted": choice.is_promoted}))


def _find_unnormalized_calls(program: Node) -> Iterator[Node]:
    for function in program.functions:
        yield from (call for call in function.walk("FunApp") if call.propto)


def _keep_constants(call: Node) -> None:
    call.propto = False


def _find_invariant_stores(program: Node) -> Iterator[Node]:
    for loop in _list_differentiated(program, "For"):
        for store in _list_stores(loop):
            is_scalar = store.value.leaf == REAL and not store.value.depth
            names = collect_names(store.value)
            moves = loop.name in collect_names(*store.indices)
            if is_scalar and moves and names and loop.name not in names:
                yield store


def _find_stores_after_reads(program: Node) -> Iterator[Node]:
    for loop in _list_branching_loops(program):
        indexed = {id(node.arguments[0]) for node in loop.walk("Indexed") if not is_container(node)}
        read = {variable.name for variable in loop.walk("Var") if id(variable) not in indexed}
        yield from (store for store in _list_stores(loop) if store.name in read)


def _find_carried_sizes(program: Node) -> Iterator[Node]:
    for loop in _list_branching_loops(program):
        assignments, declarations = loop.walk("Assignment"), list(loop.walk("Decl"))
        integers = {node.name for node in assignments if node.value.leaf == INT}
        if integers - {local.name for local in declarations}:
            yield from (d for d in declarations if integers & collect_names(d.sized_type))


def _find_conditional_increments(program: Node) -> Iterator[Node]:
    for loop in _list_branching_loops(program):
        if any(loop.walk("TargetPE")) and not _always_increments(loop.body[0]):
            yield loop


def _always_increments(statement: Node) -> bool:
    if statement.kind == "IfElse":
        return len(statement.body) == 2 and all(map(_always_increments, statement.body))
    if statement.kind in ("Block", "SList"):
        return any(map(_always_increments, statement.body))
    return bool(statement.kind == "TargetPE")


def _find_length_scale_arrays(program: Node) -> Iterator[Node]:
    calls = (call for call in program.walk("FunApp") if _KERNEL.fullmatch(call.name))
    return (call for call in calls if call.arguments[-1].depth)


def _find_saved_targets(program: Node) -> Iterator[Node]:
    assignments = (node for root in program.generate_quantities for node in root.walk("Assignment"))
    return (call for node in assignments for call in node.walk("FunApp") if call.name == "target")


def _find_resized_locals(program: Node) -> Iterator[Node]:
    empty_names = {
        local.name
        for local in _list_differentiated(program, "Decl")
        if not local.name.endswith("__")  # stanc declares an inlined function's result as empty.
        and any(size.kind == "LitInt" and size.value == 0 for size in local.sized_type.sizes)
    }
    for branch in _list_differentiated(program, "IfElse"):
        yield from (node for node in branch.walk("Assignment") if node.name in empty_names)


_NO_RETAINED_LOOPS = {"STANLI_STRUCTURED_LOOPS": "0"}

RULES = (
    Rule("a copy of a variable", _find_guarded_copies, _remove_guard),
    Rule("nested loops over containers", _find_nested_foreach_loops, _rename_locals),
    Rule(
        "`return` in a loop, under a condition on a parameter", _find_flagged_exits, _wrap_in_while
    ),
    Rule("a constant that a branch overwrites", find_stale_statements, discard_stale_constants),
    Rule("`target += variable` in a loop", _find_aliased_increments, _copy_value),
    Rule("a copy of a container that is then modified", _find_aliased_copies, _copy_value),
    Rule("an assignment between overlapping slices", _find_overlapping_stores, _copy_value),
    Rule("an integer array filled by rows", _find_integer_row_stores, _index_all_elements),
    Rule("a vectorized student_t_lccdf", _find_vector_student_t_tails, _reflect_student_t),
    Rule("dims() of a nested array", _find_whole_dims, _guard_empty_array),
    Rule("a function's local named like data", _find_shadowing_functions, _rename_locals),
    Rule("an unnormalized density in a function", _find_unnormalized_calls, _keep_constants),
    Rule(
        "a loop that stores one value in many elements",
        _find_invariant_stores,
        environment={"STANLI_NO_PARTITION": "1"},
    ),
    Rule(
        "a loop with a branch that modifies a container and passes it to a function",
        _find_stores_after_reads,
        environment=_NO_RETAINED_LOOPS,
    ),
    Rule(
        "a loop with a branch that sizes a local by an integer that it modifies",
        _find_carried_sizes,
        environment=_NO_RETAINED_LOOPS,
    ),
    Rule(
        "a loop whose every `target +=` is conditional",
        _find_conditional_increments,
        environment={"STANLI_REGION_MAP": "0"},
    ),
    Rule(
        "a loop with both `continue` and `break`",
        _find_breaks_after_continue,
        environment={"STANLI_STRUCTURED_LOOPS": "1"},
    ),
    Rule(
        "a loop that assigns the array from which its lower bound is read",
        _find_self_bounded_stores,
        hint="Copy the bound to an integer before the loop.",
    ),
    Rule(
        "a gp_*_cov function with an array of length scales",
        _find_length_scale_arrays,
        hint="Divide each coordinate by its length scale, and pass 1 as the scale.",
    ),
    Rule(
        "target() in a transformed parameter or a generated quantity",
        _find_saved_targets,
        hint="Read target() in the model block.",
    ),
    Rule(
        "a local of size 0 that a branch assigns",
        _find_resized_locals,
        hint="Declare the local with the size that it is assigned.",
    ),
)
