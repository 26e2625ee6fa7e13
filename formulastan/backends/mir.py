"""Decode and encode MIR: the typed, optimized syntax tree that stanc hands to stanli's runtime.

The wire format is stanli's "portable MIR v2": base64 around little-endian fields.
"""

import base64
import struct
from collections.abc import Iterator
from io import BytesIO
from types import SimpleNamespace
from typing import Any

from formulastan.errors import EngineError

_PREFIX = "STANLI2:"
_SCALARS = {"u8": "<B", "bool": "<?", "u32": "<I", "i32": "<i", "f64": "<d"}
# Each field is name:type. A type that ends in * is a list, and one that ends in ? is optional.
_METADATA = "type:str depth:u8 leaf:u8 is_data:bool is_promoted:bool raw:str"
_FIELDS = {
    "Program": "inputs:Input* prepare_data:Statement* log_prob:Statement* "
    "generate_quantities:Statement* functions:Function* outputs:str* transform_inits:Statement*",
    "Input": "name:str sized_type:SizedType",
    "Function": "name:str names:str* types:str* views:View* data_flags:bool* body:Statement*",
    "View": "depth:u8 leaf:u8",
    "SizedType": "base:str sizes:Expression* element_base:str raw:str",
    "Transform": "tag:u8 arguments:Expression* raw:str",
    "Var": f"name:str {_METADATA}",
    "LitInt": f"value:i32 {_METADATA}",
    "LitReal": f"value:f64 {_METADATA}",
    "LitStr": f"value:str {_METADATA}",
    "FunApp": f"library:u8 name:str propto:bool arguments:Expression* {_METADATA}",
    **dict.fromkeys(
        ["Promotion", "Indexed", "TernaryIf", "EOr", "EAnd"], f"arguments:Expression* {_METADATA}"
    ),
    "OpaqueExpression": _METADATA,
    "Decl": "name:str sized_type:SizedType is_data:bool value:Expression? transform:Transform? "
    "read_sizes:Expression* raw:str",
    "Assignment": "name:str indices:Expression* value:Expression raw:str",
    "TargetPE": "value:Expression raw:str",
    "Block": "body:Statement* raw:str",
    "SList": "body:Statement* raw:str",
    "For": "name:str lower:Expression upper:Expression body:Statement* raw:str",
    "IfElse": "condition:Expression body:Statement* raw:str",
    "While": "condition:Expression body:Statement* raw:str",
    "NRFunApp": "name:str arguments:Expression* transform:Transform? checked_name:str raw:str",
    "Return": "value:Expression? raw:str",
    "Break": "",
    "Continue": "",
    "Skip": "raw:str",
    "OpaqueStatement": "raw:str",
}
_LAYOUTS = {kind: [field.split(":") for field in text.split()] for kind, text in _FIELDS.items()}
_UNIONS = {
    "Expression": "Var LitInt LitReal LitStr FunApp Promotion Indexed TernaryIf EOr EAnd "
    "OpaqueExpression".split(),
    "Statement": "Decl Assignment TargetPE Block SList For IfElse While NRFunApp Return Break "
    "Continue Skip OpaqueStatement".split(),
}
"""A node's tag is the index of its kind."""

INT, REAL, _, VECTOR, ROW_VECTOR, MATRIX = range(1, 7)
"""Values of an expression's `leaf`: its type within `depth` array dimensions."""


class Node(SimpleNamespace):
    """A mutable node, with a `kind` and the attributes that `_FIELDS` lists for that kind."""

    def walk(self, *kinds: str) -> Iterator[Node]:
        """Yield this node and its descendants in source order, or only those of `kinds`."""
        stack = [self]
        while stack:
            node = stack.pop()
            if not kinds or node.kind in kinds:
                yield node
            for value in reversed(vars(node).values()):
                items = reversed(value) if isinstance(value, list) else [value]
                stack += (item for item in items if isinstance(item, Node))

    def replace_with(self, other: Node) -> None:
        """Take the kind and the attributes of `other`, in place."""
        vars(self).clear()
        vars(self).update(vars(other))


def collect_names(*nodes: Node) -> set[str]:
    """Collect the names of the variables that `nodes` read."""
    return {variable.name for node in nodes for variable in node.walk("Var")}


def is_container(expression: Node) -> bool:
    return bool(expression.depth or expression.leaf > REAL)


def build_expression(kind: str, like: Node | None, **fields: object) -> Node:
    """Build an expression with the type of `like`, or with none, as an index has."""
    untyped = {"type": "", "depth": 0, "leaf": 0, "is_data": False}
    metadata = {name: getattr(like, name, default) for name, default in untyped.items()}
    return Node(kind=kind, **metadata | {"is_promoted": False, "raw": ""} | fields)


def build_call(name: str, like: Node | None, *arguments: Node, **fields: object) -> Node:
    call = {"library": 0, "name": name, "propto": False, "arguments": list(arguments)}
    return build_expression("FunApp", like, **call | fields)


def build_literal(value: float) -> Node:
    name, leaf = ("Int", INT) if isinstance(value, int) else ("Real", REAL)
    return build_expression(
        f"Lit{name}", None, value=value, type=f"U{name}", leaf=leaf, is_data=True
    )


def decode_mir(text: str) -> Node:
    if not text.startswith(_PREFIX):
        raise EngineError(f"stanli's MIR starts with {text[:8]!r}; expected {_PREFIX!r}.")
    program: Node = _read_value(BytesIO(base64.b64decode(text.removeprefix(_PREFIX))), "Program")
    return program


def encode_mir(program: Node) -> str:
    return _PREFIX + base64.b64encode(_pack_value(program, "Program")).decode()


def _read_value(stream: BytesIO, type_name: str) -> Any:
    if layout := _SCALARS.get(type_name):
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]
    if type_name == "str":
        return stream.read(_read_value(stream, "u32")).decode()
    if type_name.endswith("*"):
        return [_read_value(stream, type_name[:-1]) for _ in range(_read_value(stream, "u32"))]
    if type_name.endswith("?"):
        return _read_value(stream, type_name[:-1]) if _read_value(stream, "bool") else None
    kind = _UNIONS[type_name][_read_value(stream, "u8")] if type_name in _UNIONS else type_name
    return Node(kind=kind, **{name: _read_value(stream, field) for name, field in _LAYOUTS[kind]})


def _pack_value(value: Any, type_name: str) -> bytes:
    if layout := _SCALARS.get(type_name):
        return struct.pack(layout, value)
    if type_name == "str":
        return _pack_value(len(encoded := value.encode()), "u32") + bytes(encoded)
    if type_name.endswith("*"):
        items = [_pack_value(item, type_name[:-1]) for item in value]
        return _pack_value(len(items), "u32") + b"".join(items)
    if type_name.endswith("?"):
        return b"\0" if value is None else b"\1" + _pack_value(value, type_name[:-1])
    tag = bytes([_UNIONS[type_name].index(value.kind)]) if type_name in _UNIONS else b""
    fields = [_pack_value(getattr(value, name), field) for name, field in _LAYOUTS[value.kind]]
    return tag + b"".join(fields)
