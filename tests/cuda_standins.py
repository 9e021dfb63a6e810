"""Builds stand-ins for the NVIDIA libraries that onnxruntime's CUDA provider links, with gcc and binutils."""

import re
import subprocess
from pathlib import Path

RUNTIME_SOURCE = Path(__file__).with_name("nullcuda.c").read_text()


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def entry_points(provider):
    """For each library, the functions that the provider calls in it."""
    libraries = {name: [] for name in re.findall(r"\[(lib(?:cu|nv)[^\]]+)\]", output_of("readelf", "-d", provider))}
    for line in output_of("nm", "-D", "-u", provider).splitlines():
        function, _, library = line.split()[-1].partition("@")
        if library in libraries:
            libraries[library].append(function)
        elif re.match("cu[A-Z]", function):
            libraries["libcuda.so.1"].append(function)
    if "libcudnn.so.9" not in libraries:  # newer providers open it late, and name its functions only in strings
        libraries["libcudnn.so.9"] = sorted(set(re.findall(r"(?m)^cudnn[A-Z]\w+$", output_of("strings", provider))))
    return libraries


def stub(function, in_runtime):
    """A function that succeeds and does nothing, but for handing out handles and noting that a kernel was asked for."""
    if re.search(r"GetReduction\w*(Workspace|Indices)Size$", function):
        return f"int {function}(void *a, void *b, void *c, void *d, long *size) {{ *size = 256; return 0; }}\n"
    body = ""
    if function == "cudnnGetVersion":
        body = "return 91000;"
    elif re.search("emm|geam|cudnnReduceTensor$|Forward$", function):
        body = f'nullcuda_note("{function}");'
    elif re.search(r"Create(_v2|\w*Descriptor)?$", function) and not in_runtime:
        body = "*handle = (void *)64;"
    return f"int {function}(void **handle) {{ {body} return 0; }}\n"


def build(provider, folder):
    libraries = entry_points(provider)
    runtime = next(name for name in libraries if name.startswith("libcudart"))
    for library in sorted(libraries, key=lambda name: name != runtime):  # the others link to it
        missing = [function for function in libraries[library] if not re.search(rf"\b{function}\(", RUNTIME_SOURCE)]
        source = RUNTIME_SOURCE if library == runtime else "void nullcuda_note(const char *);\n"
        (folder / "source.c").write_text(source + "".join(stub(each, library == runtime) for each in missing))
        (folder / "versions").write_text(library + " { global: *; };")
        output_of(
            *("gcc", "-w", "-shared", "-fPIC", f"-DMAJOR={runtime[-2:]}", folder / "source.c", "-o", folder / library),
            f"-Wl,-soname,{library},--version-script={folder / 'versions'}",
            *([] if library == runtime else [folder / runtime]),
        )
