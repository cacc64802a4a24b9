"""Parses NUKE scripts with a real, safe Tcl interpreter. Any command that a script should not run is an error."""

import tkinter
from dataclasses import dataclass, field

_TCL = tkinter.Tcl()


@dataclass(eq=False)
class Node:
    kind: str
    knobs: dict
    inputs: list
    parent: "Node | None"
    user_knobs: dict = field(default_factory=dict)  # name -> (knob type code, the Tcl tokens after the name)
    children: dict = field(default_factory=dict)


def split_list(text):
    return list(_TCL.splitlist(text))


def parse_script(text, node_classes, selected_node=None):
    """Return the top-level nodes and the declared layers, both by name. The top of the node stack is input 0."""
    root = Node("Root", {}, [], None)
    open_groups, stack, nodes_by_handle, layers = [root], [selected_node], {}, {}

    def create_node(kind, body):
        node, tokens = Node(kind, {}, [], open_groups[-1]), split_list(body)
        for name, value in zip(tokens[::2], tokens[1::2], strict=True):
            if name == "addUserKnob":
                type_code, knob_name, *options = split_list(value)
                assert knob_name not in node.user_knobs
                node.user_knobs[knob_name] = int(type_code), options
            else:
                node.knobs[name] = value
        node.inputs = [stack.pop() for _ in range(int(node.knobs.pop("inputs", 1)))]
        assert open_groups[-1].children.setdefault(node.knobs["name"], node) is node
        stack.append(node)
        if kind == "Group":
            open_groups.append(node)

    def create_handle(depth):
        handle = str(len(nodes_by_handle))
        nodes_by_handle[handle] = stack[-1 - int(depth)]
        return handle

    def add_layer(declaration):
        name, *channels = split_list(declaration)
        layers[name] = channels

    commands = {kind: lambda body, kind=kind: create_node(kind, body) for kind in node_classes}
    commands |= {
        "stack": create_handle,
        "push": lambda handle: stack.append(nodes_by_handle[handle]),
        "end_group": lambda: stack.append(open_groups.pop()),
        "add_layer": add_layer,
    }
    interpreter = _TCL.eval("interp create -safe")
    try:
        for name in set(split_list(_TCL.call(interpreter, "eval", "info commands"))) - {"set"}:
            _TCL.call("interp", "hide", interpreter, name)
        for name, command in commands.items():
            _TCL.createcommand(f"nuke_{name}", command)
            _TCL.call("interp", "alias", interpreter, name, "", f"nuke_{name}")
        _TCL.call(interpreter, "eval", text)
    finally:
        _TCL.call("interp", "delete", interpreter)
    assert open_groups == [root]
    return root.children, layers


def get_knob_option(node, knob_name, key):
    """Return the value after `key` in a user knob's `addUserKnob` line, or None."""
    options = node.user_knobs[knob_name][1]
    return options[options.index(key) + 1] if key in options else None
