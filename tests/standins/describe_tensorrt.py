"""Print the real TensorRT bindings' classes, enums and signatures as JSON."""

import json
import re

import tensorrt_bindings as trt


def signatures(name, member):
    """Each overload's parameter types, as pybind11 documents them. "=" marks a default."""
    found = re.findall(rf"^(?:\d+\. )?{name}\((.*)\) -> ", member.__doc__ or "", re.MULTILINE)
    return [
        [p.partition(": ")[2] for p in re.split(r", (?=\w+: )", text) if not p.startswith("self")]
        for text in found
        if "*args" not in text
    ]


classes, enums = {}, {"Severity": trt.ILogger.Severity}
for title, value in vars(trt).items():
    if hasattr(value, "__members__"):
        enums[title] = value
    elif isinstance(value, type):
        members = {name: getattr(value, name) for name in dir(value)}
        classes[title] = {
            name: {"settable": bool(member.fset)}
            if isinstance(member, property)
            else {"overloads": signatures(name, member)}
            for name, member in members.items()
        }
enums = {title: {k: int(v) for k, v in kind.__members__.items()} for title, kind in enums.items()}
print(json.dumps({"version": trt.__version__, "classes": classes, "enums": enums}))
