"""Print, as JSON, the nodes of each model that onnxruntime assigns to each provider when CUDA is available.

usage: python tests/cuda_placement.py BUILD_DIRECTORY MODEL...
The real CUDA provider is loaded over stubs of NVIDIA's libraries, which are built in BUILD_DIRECTORY. No kernel runs.
"""

import ctypes
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from omnimatte.inference.providers import onnxruntime

STUB_DEFINITIONS = {  # every other function only returns success
    "cudaMalloc": "(void **pointer, unsigned long size) { *pointer = __builtin_calloc(size, 1); return 0; }",
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
}


def list_imported_symbols():
    """Return the functions that the CUDA provider imports, by NVIDIA library."""
    provider_path = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    symbol_table = subprocess.check_output(["nm", "-D", "--undefined-only", provider_path], text=True)
    dynamic_section = subprocess.check_output(["readelf", "-d", provider_path], text=True)
    symbols = {library: [] for library in re.findall(r"\[(libcu.+)\]", dynamic_section)}
    for name, library in re.findall(r" U (\w+)@(libcu\S+)", symbol_table):
        symbols[library].append(name)
    symbols["libcuda.so.1"] = re.findall(r" U (cu[A-Z]\w+)$", symbol_table, re.MULTILINE)
    return symbols


def load_stub_library(path, function_names):
    source = "".join(f"int {name}{STUB_DEFINITIONS.get(name, '() { return 0; }')}\n" for name in function_names)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{path.name},--default-symver", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    ctypes.CDLL(str(path))


def get_nodes_by_provider(model_path):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(model_path, options, ["CUDAExecutionProvider"], enable_fallback=0)
    node_names = defaultdict(list)
    for subgraph in session.get_provider_graph_assignment_info():
        node_names[subgraph.ep_name] += [node.name for node in subgraph.get_nodes()]
    return node_names


if __name__ == "__main__":
    build_directory, *model_paths = map(Path, sys.argv[1:])
    for library_name, names in list_imported_symbols().items():
        load_stub_library(build_directory / library_name, names)
    print(json.dumps({str(path): get_nodes_by_provider(path) for path in model_paths}))
