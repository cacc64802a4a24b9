"""The part of the `nuke` module that the plugin calls, over the real gizmo files, with a main-thread call queue.

Methods in camelCase, and other names of NUKE's API, keep NUKE's spelling.
"""

import queue
import threading
import tomllib
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import tcl_nodes
from expressions import MENU_KNOB, evaluate_knob, evaluate_path
from omnimatte_install import PLUGIN
from read_node import FULL_LAYER_NAMES
from stock_nodes import render_node
from support import write_image
from tcl_nodes import get_knob_option, split_list

REFERENCE = tomllib.loads(Path(__file__).with_name("reference.toml").read_text())
GIZMOS = {path.stem: path for path in sorted((PLUGIN.parent / "gizmos").glob("*.gizmo"))}
STRING_KNOB, BUTTON_KNOB, LINK_KNOB = 1, 22, 41
KNOB_CLASSES = {1: "EvalString", 2: "File", 3: "Int", 4: "Enumeration", 6: "Boolean", 7: "Double", 12: "XY"}
KNOB_CLASSES |= {15: "BBox", 18: "Color", 20: "Tab", 22: "PyScript", 26: "Text", 41: "Link"}
# The attributes that NUKE's Write adds to every EXR, with its default settings.
WRITE_ATTRIBUTES = {FULL_LAYER_NAMES: 0, "nuke/version": "15.0v1", "nuke/node_hash": "5f8c7d21a0b3e964"}


def load_gizmo(name, path=None):
    nodes, _ = tcl_nodes.parse_script((path or GIZMOS[name]).read_text(), REFERENCE)
    return nodes[f"{name}1"]


class Knob:
    def __init__(self, data, name):
        assert threading.current_thread() is threading.main_thread()
        self.type_code, self.options = data.user_knobs.get(name, (STRING_KNOB, []))
        if self.type_code == LINK_KNOB:
            child_name, name = get_knob_option(data, name, "T").split(".")
            data = data.children[child_name]
        self.data, self.name = data, name

    def values(self):
        return split_list(get_knob_option(self.data, self.name, "M"))

    def setValues(self, items):
        self.options[self.options.index("M") + 1] = " ".join(f"{{{item}}}" for item in items)
        self.data.knobs.pop(self.name, None)

    def value(self):
        if KNOB_CLASSES[self.type_code] in ("Int", "Boolean", "Double"):
            return evaluate_knob(self.data, self.name, 0)[0]
        return self.data.knobs.get(self.name, self.values()[0] if self.type_code == MENU_KNOB else "")

    def setValue(self, value):
        assert self.type_code != MENU_KNOB or value in self.values()
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        self.data.knobs[self.name] = text.lower() if isinstance(value, bool) else text

    fromScript = setValue

    def setExpression(self, expression):
        self.setValue(f"{{{expression}}}")

    def toScript(self):
        return self.data.knobs.get(self.name, "0")

    def Class(self):
        return f"{KNOB_CLASSES[self.type_code]}_Knob"

    def visible(self):
        return "+HIDDEN" not in self.options

    def getValueAt(self, frame, index):
        values = evaluate_knob(self.data, self.name, frame)
        return values[index if len(values) > 1 else 0]  # one value stands for all components

    def setVisible(self, visible):
        self.options[:] = [option for option in self.options if option != "+HIDDEN"] + ["+HIDDEN"] * (not visible)


class Node(nullcontext):
    """The Python API of a node. `data` is the `tcl_nodes.Node` that holds its knobs."""

    def __init__(self, nuke, data, sources=()):
        super().__init__()
        self.nuke, self.data, self.sources = nuke, data, []
        for index, source in enumerate(sources):
            self.setInput(index, source)

    def _list_knob_names(self):
        if self.data.kind == "Group":
            return list(self.data.user_knobs)
        names = [*REFERENCE[self.data.kind]["documented"], *REFERENCE[self.data.kind]["in_scripts"]]
        is_exr = self.data.knobs.get("file_type", self.data.knobs.get("file", "")).endswith("exr")
        return names + REFERENCE[self.data.kind].get("exr_reader", []) * is_exr

    def __getitem__(self, name):
        if name not in self._list_knob_names():
            raise NameError(name)
        return Knob(self.data, name)

    def knob(self, name):
        return self[name] if name in self._list_knob_names() else None

    def knobs(self):
        return {name: self[name] for name in self._list_knob_names()}

    def name(self):
        return self.data.knobs["name"]

    fullName = name

    def setName(self, name):
        self.nuke.nodes[name] = self.nuke.nodes.pop(self.name())
        self.data.knobs["name"] = name

    def Class(self):
        return self.data.kind

    def inputs(self):
        return len(self.sources)

    def input(self, index):
        return self.sources[index] if index < len(self.sources) else None

    def setInput(self, index, source):
        self.sources += [None] * (index + 1 - len(self.sources))
        self.sources[index] = source
        self.data.inputs = [getattr(source, "data", source) for source in self.sources]

    def dependent(self, link_types):
        return [node for node in self.nuke.nodes.values() if self in node.sources]

    def dependencies(self, link_types):
        return []

    def writeKnobs(self, flags):
        return "".join(f"{name} {value}\n" for name, value in self.data.knobs.items())

    def xpos(self):
        return 0

    ypos = xpos

    def setXYpos(self, x, y):
        pass

    def shown(self):
        return True

    def showControlPanel(self):
        pass

    def metadata(self):
        return render_node(self.data, self.nuke.frame()).metadata

    def format(self):
        if self.input(0) is not None:
            return self.input(0).format()
        width, height, _ = render_node(self.data, self.nuke.frame()).format
        return SimpleNamespace(width=lambda: width, height=lambda: height)

    def setSelected(self, selected):
        self.nuke.selection = [node for node in self.nuke.selection if node is not self] + [self] * selected

    def selectOnly(self):
        self.nuke.selection = [self]


class Group(Node):
    def node(self, name):
        return Node(self.nuke, self.data.children[name])

    def press(self, button):
        """Run the button's own script, and then the main thread until the job has ended."""
        self.nuke.thisNode = lambda: self
        exec(get_knob_option(self.data, button, "T"), {"nuke": self.nuke})
        self.nuke.run_until_idle()


def make_footage(get_pixels, script="", size=(320, 176), **attributes):
    """Return a source node for frames 1001-1008. `get_pixels(frame)` gives its RGBA; `script` is its knob text."""
    image_format = SimpleNamespace(width=lambda: size[0], height=lambda: size[1])
    node = SimpleNamespace(pixels=get_pixels, script=script, metadata=dict, format=lambda: image_format, **attributes)
    node.firstFrame, node.lastFrame = lambda: 1001, lambda: 1008
    node.fullName, node.Class, node.knob = lambda: str(id(node)), str, lambda name: None
    node.inputs, node.input = int, lambda index: None
    node.dependencies, node.writeKnobs = lambda link_types: [], lambda flags: node.script
    return node


class Root(nullcontext):
    path, proxy = "Root", True

    def name(self):
        return str(self.path)

    def knob(self, name):
        return None

    def __getitem__(self, name):
        return SimpleNamespace(value=lambda: getattr(self, name), setValue=lambda value: setattr(self, name, value))


class Nuke:
    GUI, EXE_PATH = True, "/no such/Nuke15.0"
    INPUTS, HIDDEN_INPUTS, EXPRESSIONS, TO_SCRIPT, WRITE_NON_DEFAULT_ONLY = 2, 4, 1, 1, 16
    Group = Group
    Undo = SimpleNamespace(disable=lambda: None, enable=lambda: None)

    def __init__(self):
        self.env = {"nc": False, "indie": False}
        self.script, self.current_frame = Root(), 1004
        self.nodes, self.selection = {}, []
        self.callbacks = defaultdict(list)  # by (event, node class)
        self.main_thread_calls = queue.Queue()
        # Set by tests: the percentage past which Cancel is pressed, and how many renders find NUKE busy.
        self.cancel_above_percent, self.busy_count = 100, 0
        # Read by tests.
        self.messages, self.progress, self.renders, self.layers, self.pasted = [], [], [], {}, {}

        self.executeInMainThread = self.main_thread_calls.put
        self.message = self.messages.append
        self.Layer = self.layers.__setitem__

    def create(self, kind, *sources, saved_path=None, **knobs):
        """Add a gizmo, from `saved_path` if given, or a stock node, and run the onCreate callbacks of its children."""
        if kind in GIZMOS:
            node = Group(self, load_gizmo(kind, saved_path), sources)
        else:
            node = Node(self, tcl_nodes.Node(kind, {"name": kind}, [], None), sources)
        node.data.knobs["name"] += f"_{len(self.nodes)}"
        for name, value in knobs.items():
            node[name].setValue(value)
        self.nodes[node.name()] = node
        for child_name in node.data.children:
            self.run_callbacks("onCreate", node.node(child_name), node)
        return node

    def run_callbacks(self, event, node, parent=None):
        self.thisNode, self.thisParent = lambda: node, lambda: parent or self.script
        for callback in (*self.callbacks[event, node.Class()], *self.callbacks[event, "*"]):
            callback()

    def run_until_idle(self):
        def has_worker():
            return any(thread.name == "omnimatte" for thread in threading.enumerate())

        while has_worker() or not self.main_thread_calls.empty():
            try:
                call = self.main_thread_calls.get(timeout=0.05)
            except queue.Empty:
                continue
            call()

    def addOnCreate(self, callback, nodeClass="*"):
        self.callbacks["onCreate", nodeClass].append(callback)

    def addKnobChanged(self, callback, nodeClass="*"):
        self.callbacks["knobChanged", nodeClass].append(callback)

    def addUpdateUI(self, callback, nodeClass="*"):
        self.callbacks["updateUI", nodeClass].append(callback)

    def pluginAddPath(self, path):
        assert (PLUGIN / path).is_dir()

    def menu(self, name):
        return SimpleNamespace(addMenu=lambda label, icon: SimpleNamespace(addCommand=lambda label, command: None))

    def root(self):
        return self.script

    def frame(self, number=None):
        self.current_frame = number or self.current_frame
        return self.current_frame

    def selectedNodes(self):
        return list(self.selection)

    def toNode(self, path):
        return self.nodes.get(path.removeprefix("root."))

    def createNode(self, kind, inpanel):
        assert not self.selection, "NUKE would insert the node after the selected one"
        self.selection = [self.create(kind)]
        return self.selection[0]

    def views(self):
        return ["main"]

    def allNodes(self, kind, group, recurseGroups=False):
        return [node for node in self.nodes.values() if node.Class() == kind]

    def ProgressTask(self, title):
        def is_cancelled():
            return self.progress[-1] > self.cancel_above_percent

        return SimpleNamespace(setProgress=self.progress.append, setMessage=len, isCancelled=is_cancelled)

    def execute(self, name, first, last, step, views):
        if self.busy_count:
            self.busy_count -= 1
            raise RuntimeError("I'm already executing something else")
        _, group_name, write_name = name.split(".")
        write = self.nodes[group_name].data.children[write_name]
        self.renders.append((evaluate_path(write, first).parent.name, first, last))
        letters = {"rgb": "RGB", "rgba": "RGBA", "alpha": "A"}[write.knobs["channels"]]
        for frame in range(first, last + 1):
            assert not self.script.proxy and not evaluate_knob(write, "disable", frame)[0]
            pixels, path = render_node(write, frame).read_layer("rgba")[::-1], evaluate_path(write, frame)
            assert path.parent.is_dir()
            write_image(path, pixels[..., [*map("RGBA".index, letters)]], "half", channels=letters, **WRITE_ATTRIBUTES)

    def nodePaste(self, path):
        """NUKE inserts the pasted nodes after the selected node: the last one takes over its downstream links."""
        selected = self.selection[-1] if self.selection else None
        self.pasted, _ = tcl_nodes.parse_script(Path(path).read_text(), REFERENCE, selected and selected.data)
        last_pasted = Node(self, [*self.pasted.values()][-1])
        for node in selected.dependent(self.INPUTS) if selected else ():
            node.setInput(node.sources.index(selected), last_pasted)
        self.selection = [last_pasted]
